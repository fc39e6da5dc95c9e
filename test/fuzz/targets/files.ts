/**
 * A data folder with damaged files, as a stop or a crash left it. The broker starts or says why not. It serves
 * nothing but what it acknowledged, reports what it lost, and uses no offset twice.
 */
import assert from 'node:assert/strict';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { makeDurableFolder, withFile } from '../../../packages/broker/src/log/disk/disk.ts';
import type { Random } from '../../support/random.ts';
import { TestDisk } from '../../support/test-disk.ts';
import { mutateBytes } from '../mutate.ts';
import { sampleBatch } from '../samples.ts';
import { readAsConsumer, type Subject, startSubject } from '../subject.ts';
import { codeOf, eventually, type Round } from '../target.ts';

const CASES = 25;
const SETTINGS = { system: { maxSegmentSize: 1 << 20 } };
const [DIRECT, STAGED] = [0, 1];
const DELAYED = 'delayed';

export async function fuzzFiles({ random, count }: Round) {
  const { files, values, dueMs } = await writeFolder(random);
  await sleep(dueMs - Date.now());
  const byKind = new Map<string, string[]>();
  for (const path of files.keys()) byKind.set(kindOf(path), [...(byKind.get(kindOf(path)) ?? []), path]);

  for (let left = CASES; left > 0; left--) {
    const [kind, paths] = random.pick([...byKind]);
    // Both copies of a state file, or several segments, may be hit at once.
    const hit = random.chance(0.3) ? paths : [random.pick(paths)];
    const damaged = new Map(files);
    for (const path of hit) {
      if (random.chance(0.1)) damaged.delete(path);
      else damaged.set(path, mutateBytes(random, files.get(path), { inPlace: true }));
    }
    const blame = (error: Error) => Promise.reject(Object.assign(error, { damaged: hit }));
    const subject = await startSubject(await diskWith(damaged), SETTINGS)
      .catch(codeOf)
      .catch(blame);
    if (typeof subject === 'string') count(`${kind} ${subject}`);
    else count(`${kind} ${await judge(subject, random, values).catch(blame).finally(subject.close)}`);
  }
}

async function judge(subject: Subject, random: Random, acknowledged: Buffer[]) {
  const next = await subject.produce(sampleBatch(random, { kind: 'plain', producerId: 1e6 }));
  assert(next >= acknowledged.length, `Offset ${next} is used a second time.`);
  // These two go by the index.
  await subject.read(DIRECT, random.int(0, next));
  await subject.offsetAt(Date.now());
  const { batches, gaps } = await subject.read(DIRECT);
  const served = new Map(
    batches.flatMap((batch) => readAsConsumer(batch).map((value, at) => [batch.baseOffset + at, value])),
  );
  for (const [offset, value] of acknowledged.entries()) {
    const isReported = gaps.some(({ fromOffset, toOffset }) => fromOffset <= offset && offset < toOffset);
    if (!isReported)
      assert(served.get(offset)?.equals(value), `Offset ${offset} is lost or changed in silence.`);
  }

  // Damage to the schedule may cost its own messages, but must not hold up a later one.
  const last = sampleBatch(random, { kind: 'delayed', producerId: 1e6, values: ['last'] });
  await eventually(async () => typeof (await subject.produce(last, STAGED)) === 'number');
  await eventually(async () => {
    const released = (await subject.read(STAGED)).batches.flatMap(readAsConsumer).map(String);
    assert(released.every((value) => value === DELAYED || value === 'last'));
    return released.includes('last');
  });
  return gaps.length > 0 ? 'a gap' : 'nothing lost';
}

/** Two runs of a broker, so that there are segments and a checkpoint, and after a crash a journal too. */
async function writeFolder(random: Random) {
  const disk = new TestDisk(random);
  const crashes = random.chance(0.5);
  const copy = () => new Map(disk.files().map(([path]) => [path, disk.contents(path)]));
  let producerId = 0;
  let result: { files: Map<string, Buffer>; values: Buffer[]; dueMs: number };
  for (const run of [0, 1]) {
    const subject = await startSubject(disk, SETTINGS);
    const dueMs = Date.now() + 300;
    for (let left = 6; left > 0; left--) {
      // Large enough for the index to have entries.
      const values = left % 3 === run ? [Buffer.alloc(70_000, left)] : undefined;
      await subject.produce(sampleBatch(random, { kind: 'plain', producerId: ++producerId, values }));
      const kind = random.pick(['delayed', 'delayed', 'transaction'] as const);
      const due = random.pick([dueMs, dueMs + 3_600_000]);
      await subject.produce(sampleBatch(random, { kind, producerId, values: [DELAYED], dueMs: due }), STAGED);
    }
    const values = (await subject.read(DIRECT)).batches.flatMap(readAsConsumer);
    const noted = Buffer.from(Float64Array.of(0, values.length).buffer);
    await eventually(() => disk.contents('/data/broker-0/ends').includes(noted));
    const crashed = copy();
    await subject.close();
    result = { files: crashes ? crashed : copy(), values, dueMs };
  }
  return result;
}

async function diskWith(files: Map<string, Buffer>) {
  const disk = new TestDisk();
  for (const [path, bytes] of files) {
    await makeDurableFolder(disk, dirname(path));
    await withFile(disk, path, 'write-through', (file) => file.write([bytes], 0));
  }
  return disk;
}

function kindOf(path: string) {
  if (path.includes('/staging/')) return 'staging';
  return path.endsWith('.log') ? 'segment' : /([a-z]+)(\.\d)?$/.exec(path)[1];
}
