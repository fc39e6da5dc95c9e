import { OFFSETS_PER_LOSS } from '@metaq/common/protocol';
import { expect, test } from 'vitest';
import { Random } from '../../../../test/support/random.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { StateFile } from './disk/state-file.ts';
import { markerBatch } from './marker-batch.ts';
import { OffsetGaps } from './offset-gaps.ts';

const AT_ONCE = { action: 'delete', ageMs: 0 } as const;

test.for([1, 2, 3, 4, 5])('the count of messages agrees with a list of every offset (seed %i)', (seed) => {
  const random = new Random(seed);
  const isMessage = Array(200).fill(true);
  let empty = new OffsetGaps();
  for (let step = 0; step < 500; step++) {
    const at = random.int(0, 190);
    if (random.chance(0.1)) {
      empty.truncate(at);
      isMessage.fill(true, at);
    } else {
      const end = at + random.int(1, 10);
      empty.add(at, end);
      isMessage.fill(false, at, end);
    }
    if (random.chance(0.1)) empty = new OffsetGaps(empty.snapshot());
    const [from, to] = [random.int(0, 200), random.int(0, 200)];
    expect(empty.messagesBetween(from, to)).toBe(isMessage.slice(from, to).filter(Boolean).length);
  }
});

test('when there are too many ranges, seals are forgotten before a jump is', () => {
  const empty = new OffsetGaps([[5, OFFSETS_PER_LOSS]]);
  for (let seal = 1; seal <= 1500; seal++)
    empty.add(OFFSETS_PER_LOSS + 2 * seal, OFFSETS_PER_LOSS + 2 * seal + 1);
  expect(empty.snapshot()).toHaveLength(1000);
  expect(empty.messagesBetween(0, OFFSETS_PER_LOSS)).toBe(5);
});

/** Three messages, a seal, two messages, a jump, one message and a seal. */
async function eventfulLog(disk: TestDisk) {
  const rig = await openRig(disk);
  const mark = (kind, extensions) => rig.store.current.append(rig.log(), markerBatch(kind, extensions), 1);
  await rig.append(0, ['a', 'b', 'c']);
  mark('seal', { span: 1, generation: 1 });
  await rig.append(0, ['d', 'e']);
  mark('gap', { span: OFFSETS_PER_LOSS - 6, reason: 'damage' });
  await rig.append(0, ['f']);
  mark('seal', { span: 1, generation: 2 });
  await new Promise((synced) => rig.store.current.afterSync(synced));
  return rig;
}

async function asVersion010(disk: TestDisk) {
  const file = new StateFile(disk, '/data/checkpoint');
  const checkpoint = await file.read();
  for (const [, , state] of checkpoint.partitions) delete state.emptyOffsets;
  await file.write(checkpoint);
}

test.for(['a crash', 'a stop', 'an upgrade'])('seals and jumps are no messages after %s', async (event) => {
  let disk = new TestDisk(new Random(1));
  const rig = await eventfulLog(disk);
  if (event === 'a crash') disk = disk.kill();
  else await rig.store.close();
  if (event === 'an upgrade') await asVersion010(disk);

  const { log, store } = await openRig(disk);
  const counts = [0, 3, 5, 1000, OFFSETS_PER_LOSS + 1].map((from) =>
    log().countMessages(from, log().endOffset),
  );
  expect(counts).toEqual([6, 3, 2, 1, 0]);
  await store.close();
});

test.for([
  ['are counted exactly', false, 6],
  ['are counted from the jump on, if that expired before the upgrade', true, 1],
] as const)('expired messages %s', async ([, isUpgraded, expired]) => {
  const disk = new TestDisk(new Random(1));
  const rig = await eventfulLog(disk);
  await rig.store.current.retain(rig.log(), AT_ONCE, Date.now() + 1000);
  await rig.store.close();
  if (isUpgraded) await asVersion010(disk);

  const { log, store } = await openRig(disk);
  expect(log().countMessages(0, log().endOffset)).toBe(0);
  expect(log().emptyOffsets.messagesBetween(0, log().startOffset)).toBe(expired);
  await store.close();
});
