/** Batches into a broker. What it acknowledges must come back whole and readable, and what it refuses never. */
import assert from 'node:assert/strict';
import { Batch, version1 } from '@metaq/common/records';
import { mutateBytes } from '../mutate.ts';
import { CONTENT_START, KINDS, LAYERS, sampleBatch, withChecksums } from '../samples.ts';
import { readAsConsumer, type Subject, startSubject } from '../subject.ts';
import { codeOf, eventually, outcomeOf, type Round } from '../target.ts';

const CASES = 500;
/** Staged batches reach their partition later, so they have one to themselves. */
const [DIRECT, STAGED] = [0, 1];

export async function fuzzBatches({ random, count, defer }: Round) {
  const subject = await startSubject();
  defer(subject.close);
  const producers = new Set<number>();
  let endOffset = 0;
  let dueCount = 0;

  for (let producerId = 1; producerId <= CASES; producerId++) {
    const kind = random.pick(KINDS);
    const mutated = random.chance(0.85) ? random.pick(LAYERS) : undefined;
    const sound = sampleBatch(random, { kind, producerId, mutated });
    const bytes = mutated ? sound : mutateBytes(random, sound, { inPlace: true });
    const batch = Batch.at(bytes, 0);
    // A batch with another's producer id would rightly be taken for a retry.
    if (batch && producers.size === producers.add(batch.producerId).size) continue;

    const isStaged = batch?.kind === 'staging';
    const result = await subject.produce(bytes, isStaged ? STAGED : DIRECT).catch(codeOf);
    count(`${kind} ${typeof result === 'number' ? 'accepted' : (result.code ?? result)}`);
    if (typeof result !== 'number') continue;

    assert.ok(withChecksums(bytes).equals(bytes), 'A damaged batch was acknowledged.');
    if (isStaged) {
      dueCount += await release(subject, batch, `${producerId}`);
      continue;
    }
    assert.equal(result, endOffset, 'A batch that was refused has been stored.');
    const [stored] = (await subject.read(DIRECT, result)).batches;
    // The broker completes the headers of a Kafka producer's batch.
    const contentOf = (each: Batch) =>
      batch.isFromKafka ? each.records : each.bytes.subarray(CONTENT_START);
    assert.deepEqual(contentOf(stored), contentOf(batch), 'Another batch came back.');
    readAsConsumer(stored);
    endOffset = stored.endOffset;
  }

  assert.equal(await subject.offsetAt('latest', DIRECT), endOffset);
  await eventually(async () => (await subject.offsetAt('latest', STAGED)) >= dueCount);
  for (const stored of (await subject.read(STAGED)).batches) readAsConsumer(stored);
}

/** How many of an acknowledged batch's messages now have to reach their partition. */
async function release({ connection }: Subject, batch: Batch, token: string) {
  const { extensions, recordCount } = batch;
  if (extensions.transaction) {
    const ending = { token, isCommitted: true, withdrawn: [] };
    const outcome = await outcomeOf(() => connection.request('endTransaction', ending));
    return outcome === 'accepted' && extensions.transaction[0] === token ? recordCount : 0;
  }
  const dueTimesMs =
    batch.version === 1
      ? version1
          .positionsIn(batch.records)
          .slice(1)
          .map((end) => batch.records.readDoubleLE(end - version1.DUE_BYTES))
      : Array.from({ length: recordCount }, (_, index) => batch.table.dueMsAt(index));
  return dueTimesMs.filter((dueMs) => dueMs < Date.now()).length;
}
