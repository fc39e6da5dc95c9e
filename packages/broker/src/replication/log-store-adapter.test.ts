import type { Batch } from '@metaq/common/records';
import { expect, test } from 'vitest';
import { batchOf } from '../../../../test/support/batches.ts';
import { Random } from '../../../../test/support/random.ts';
import { until } from '../../../../test/support/registry.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { Replica } from './core/replica.ts';
import { LogStoreAdapter } from './log-store-adapter.ts';
import { decodeMessage, encodeMessage } from './wire.ts';

type Rig = Awaited<ReturnType<typeof openRig>>;

const VALUES = Array.from({ length: 20 }, (_, n) => `${n}`.padEnd(1000, '.'));
const batchAt = (sequence: number) =>
  batchOf([VALUES[sequence]], { sequence, lowestAwaited: Math.max(0, sequence - 7) });
const BYTES = batchAt(0).bytes.length;
/** Replicas need not roll at the same offsets. */
const OURS = { segmentBytes: 5 * BYTES };
const THEIRS = { segmentBytes: 7 * BYTES };
const fileAt = (baseOffset: number) => `/data/7/0/${String(baseOffset).padStart(20, '0')}.log`;
const valuesOf = async (rig: Rig, from = 0) => [...(await rig.read(0, from)).values.values()];
const logsOf = (rig: Rig) =>
  new LogStoreAdapter(rig.store.current, undefined, (error) => expect.fail(String(error)));

/** A stopped store's disk. Epoch 2 begins at offset 8, and epoch 3 at offset 13. */
async function filledDisk(options: object, seed = 1) {
  const disk = new TestDisk(new Random(seed));
  const rig = await openRig(disk, options);
  for (const n of VALUES.keys()) rig.store.current.append(rig.log(), batchAt(n), n < 8 ? 1 : n < 13 ? 2 : 3);
  await rig.store.close();
  return disk;
}

function zero(disk: TestDisk, baseOffset: number, fromOffset: number, toOffset: number) {
  disk.damage(fileAt(baseOffset), (bytes) =>
    bytes.fill(0, (fromOffset - baseOffset) * BYTES + 5, (toOffset - baseOffset) * BYTES - 5),
  );
}

/** Has the real core, in two replicas that nobody leads, repair what `ours` has found. */
async function repair(ours: Rig, theirs: Rig) {
  await ours.read();
  const members = { 0: { storageId: 'ours' }, 1: { storageId: 'theirs' } };
  const view = { set: { epoch: 3, leader: 'third', inSync: [], members }, version: 0 };
  const replicas = {};
  for (const [name, rig] of Object.entries({ ours, theirs })) {
    const send = (to, message) => {
      const { fields, body } = encodeMessage(message);
      setImmediate(() => replicas[to].onMessage(name, decodeMessage(fields, Buffer.concat(body))));
    };
    const world = { settings: { name, run: name, knownEpoch: 3 }, logs: logsOf(rig), send, onStatus() {} };
    replicas[name] = new Replica(world, view, 'another');
  }
  replicas.ours.tick();
  await until(() => expect(ours.log().holes.filter(({ isLost }) => !isLost)).toEqual([]));
  for (const replica of Object.values(replicas)) replica.stop();
}

test.for<[string, (disk: TestDisk) => unknown]>([
  ['in mid-segment', (disk) => zero(disk, 5, 6, 9)],
  ['at the very start', (disk) => zero(disk, 0, 0, 2)],
  ['at the very end', (disk) => zero(disk, 15, 18, 20)],
  ['across the end of a segment', (disk) => [zero(disk, 5, 8, 10), zero(disk, 10, 10, 12)]],
  [
    'where two segments are missing',
    (disk) => Promise.all([disk.remove(fileAt(5)), disk.remove(fileAt(10))]),
  ],
  ['where the last segment is missing', (disk) => disk.remove(fileAt(15))],
  ['where a file is cut short', (disk) => disk.damage(fileAt(10), (bytes) => bytes.subarray(0, 1.5 * BYTES))],
])('a hole %s is repaired for good', async ([, harm]) => {
  const disk = await filledDisk(OURS);
  await harm(disk);
  const [ours, theirs] = [await openRig(disk, OURS), await openRig(await filledDisk(THEIRS), THEIRS)];
  expect((await ours.read()).gaps).toHaveLength(1);
  await repair(ours, theirs);
  expect(await valuesOf(ours)).toEqual(VALUES);
  await ours.append(0, batchOf(['more'], { producerId: 2 }));

  const after = await openRig(disk.cutPower(), OURS);
  expect(await valuesOf(after)).toEqual([...VALUES, 'more']);
  await Promise.all([after.store.close(), theirs.store.close()]);
});

test.for([
  [5, 7],
  [7, 12],
])(
  'of a long hole, only offsets %i to %i, which the other replica lacks too, are given up',
  async ([from, to]) => {
    const [disk, other] = [await filledDisk(OURS), await filledDisk(THEIRS)];
    const ours = await openRig(disk, OURS);
    // Readers have been inside what is about to be damaged.
    await ours.read(0, 0, 1);
    zero(disk, 5, 5, 10);
    zero(disk, 10, 10, 14);
    zero(other, from - (from % 7), from, to);
    const theirs = await openRig(other, THEIRS);
    await repair(ours, theirs);

    const kept = VALUES.toSpliced(from, to - from);
    expect([...(await ours.read(0, 0, 1)).values.values()]).toEqual(kept);
    expect(ours.log().holes).toEqual([]);
    const after = await openRig(disk.cutPower(), OURS);
    expect(await valuesOf(after)).toEqual(kept);
    await Promise.all([after.store.close(), theirs.store.close()]);
  },
);

test('a hole is repaired after retention has taken its start', async () => {
  const disk = await filledDisk(OURS);
  zero(disk, 0, 3, 5);
  zero(disk, 5, 5, 7);
  const [ours, theirs] = [await openRig(disk, OURS), await openRig(await filledDisk(THEIRS), THEIRS)];
  await ours.read();
  await ours.store.current.retain(ours.log(), { action: 'delete', ageMs: 1e9, retentionBytes: 15 * BYTES });
  await repair(ours, theirs);
  expect(await valuesOf(ours)).toEqual(VALUES.slice(5));
  await Promise.all([ours.store.close(), theirs.store.close()]);
});

test('a repair restores the epochs and the retries that a recovery could not see', async () => {
  const disk = await filledDisk(OURS);
  zero(disk, 5, 7, 10);
  zero(disk, 10, 10, 15);
  for (const [path] of disk.files()) if (/checkpoint|journal/.test(path)) await disk.remove(path);
  const [ours, theirs] = [await openRig(disk, OURS), await openRig(await filledDisk(THEIRS), THEIRS)];
  expect(ours.log().producers.originalOf(batchAt(14))).toBeUndefined();
  await repair(ours, theirs);
  expect(await ours.append(0, batchAt(14))).toBe(14);
  expect(ours.log().epochs).toEqual(theirs.log().epochs);
  await Promise.all([ours.store.close(), theirs.store.close()]);
});

test.for([0, 3])("a follower with %i batches is filled past the leader's retention", async (count) => {
  const leader = await openRig(await filledDisk(OURS), OURS);
  const disk = new TestDisk();
  const follower = await openRig(disk, THEIRS);
  const copyTo = async (end: number) => {
    while (follower.log().endOffset < end) {
      const wanted = [{ log: leader.log(), offset: follower.log().endOffset }];
      const [{ batches }] = await new Promise((done) => logsOf(leader).read(wanted, done));
      for (const batch of batches as Batch[])
        if (batch.baseOffset < end) logsOf(follower).append(follower.log(), batch);
    }
    await new Promise<void>((done) => logsOf(follower).afterSync(done));
  };
  await copyTo(count);
  await leader.store.current.retain(leader.log(), {
    action: 'delete',
    ageMs: 1e9,
    retentionBytes: 10 * BYTES,
  });
  await copyTo(VALUES.length);

  const after = await openRig(disk.cutPower(), THEIRS);
  expect(await after.read()).toEqual(await leader.read());
  expect((await after.read()).gaps).toEqual([{ fromOffset: 0, toOffset: 10, reason: 'retention' }]);
  expect(after.log().epochs).toEqual(leader.log().epochs);
  expect(await after.append(0, batchAt(19))).toBe(19);
  await Promise.all([after.store.close(), leader.store.close()]);
});
