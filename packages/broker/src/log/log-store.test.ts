import { gunzipSync } from 'node:zlib';
import { describe, expect, test, vi } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { until } from '../../../../test/support/registry.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

const upTo = (end: number) => Array.from({ length: end }, (_, n) => n);
const KILOBYTE = 'x'.repeat(1000);
const HOUR_MS = 3_600_000;

function recordSyncs(disk: TestDisk) {
  const synced: string[] = [];
  disk.onChange = (kind, path) => kind === 'sync' && synced.push(path);
  return synced;
}

describe('group commit', () => {
  test('a round over 500 partitions takes one sync', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk, { partitions: 500 });
    await rig.append(0, ['warm']);
    const synced = recordSyncs(disk);
    await Promise.all(upTo(500).map((index) => rig.append(index, [KILOBYTE])));
    expect(synced).toEqual([expect.stringMatching(/journal\.[01]$/)]);
  });

  test('a large round to one partition is written once, to its segment', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk);
    await rig.append(0, [KILOBYTE.repeat(200)]);
    const synced = recordSyncs(disk);
    await Promise.all(upTo(200).map(() => rig.append(0, [KILOBYTE])));
    expect(synced).toEqual([expect.stringMatching(/0\.log$/)]);
  });

  test('nothing is acknowledged or served before its sync ends', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk);
    await rig.append(0, ['first']);
    let finish: (() => void) | undefined;
    disk.onChange = (kind) => kind === 'sync' && new Promise<void>((resolve) => (finish = resolve));
    const acknowledge = vi.fn();
    const appended = rig.append(0, ['second']).then(acknowledge);
    await until(() => expect(finish).toBeDefined());
    expect(acknowledge).not.toHaveBeenCalled();
    expect((await rig.read()).values.size).toBe(1);
    finish?.();
    await appended;
    expect((await rig.read()).values.size).toBe(2);
  });

  test('the cache and the open files stay within their bounds', async () => {
    const disk = new TestDisk();
    const halfBytes = 2 << 20;
    const rig = await openRig(disk, { partitions: 100, maxOpenFiles: 5, tuning: { halfBytes } });
    const { cache } = rig.log().storage;
    const peak = { bytes: 0, files: 0 };
    disk.onChange = () => {
      peak.bytes = Math.max(peak.bytes, cache.bytes);
      peak.files = Math.max(peak.files, disk.openFiles);
    };
    for (const _ of upTo(40))
      await Promise.all(upTo(100).map((index) => rig.append(index, [KILOBYTE.repeat(3)])));
    await rig.store.close();
    expect(peak.bytes).toBeLessThanOrEqual(2 * halfBytes + (2 << 20));
    // Besides the segments: two halves of the journal, the bounds file and a checkpoint.
    expect(peak.files).toBeLessThanOrEqual(5 + 4);
    expect(disk.openFiles).toBe(0);
  });

  test('an idle store checkpoints by itself', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk, { tuning: { idleMs: 5 } });
    await rig.append(0, ['one']);
    await until(() =>
      expect(valuesIn(disk.contents('/data/7/0/00000000000000000000.log')).get(0)).toBe('one'),
    );
  });

  test('a journal left in a former folder is still replayed', async () => {
    const disk = new TestDisk();
    await (await openRig(disk, { journalFolder: '/fast' })).append(0, ['one']);
    expect((await (await openRig(disk.cutPower())).read()).values.get(0)).toBe('one');
  });

  test('a failed sync acknowledges nothing, and the store recovers unaided', async () => {
    const disk = new TestDisk();
    const rig = await openRig(disk);
    await rig.append(0, ['first']);
    let failures = 1;
    disk.failsSync = () => failures-- > 0;
    const second = batchOf(['second']);
    await expect(rig.append(0, second)).rejects.toMatchObject({ code: 'STORAGE_FAILED', outcome: 'unknown' });
    expect(await until(() => rig.append(0, second))).toBe(1);
    expect([...(await (await openRig(disk.cutPower())).read()).values.values()]).toEqual(['first', 'second']);
  });
});

describe('sequences', () => {
  test('a log accepts only the next sequence number, or the lowest that the producer still awaits', async () => {
    const rig = await openRig(new TestDisk());
    const send = (sequence: number, lowestAwaited: number) =>
      rig.append(0, batchOf([sequence], { sequence, lowestAwaited }));
    await expect(send(6, 5)).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE' });
    expect([await send(5, 5), await send(6, 5), await send(5, 5)]).toEqual([0, 1, 0]);
    await expect(send(8, 5)).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE' });
    expect(await send(8, 8)).toBe(2);
    await expect(send(7, 7)).rejects.toMatchObject({ code: 'OUT_OF_SEQUENCE' });
  });
});

describe('time', () => {
  test('a search finds the first batch at or after a time, and time never goes back', async ({
    onTestFinished,
  }) => {
    const now = vi.spyOn(Date, 'now');
    onTestFinished(() => now.mockRestore());
    const rig = await openRig(new TestDisk(), { segmentBytes: 300_000 });
    for (const timeMs of [...upTo(40).map((n) => 1000 + 10 * (n >> 1)), 500]) {
      now.mockReturnValue(timeMs);
      await rig.append(0, [KILOBYTE.repeat(40)]);
    }
    const found = [0, 1000, 1001, 1100, 1190, 1191].map((timeMs) => rig.log().offsetAt(timeMs, 41));
    expect(await Promise.all(found)).toEqual([0, 0, 2, 20, 38, 41]);
    expect(rig.log().lastTimeMs).toBe(1190);
  });
});

describe('retention', () => {
  const options = { segmentBytes: 3500 };
  const segmentFiles = (disk: TestDisk) =>
    disk.files().flatMap(([path]) => path.match(/(?<=\/7\/0\/0*)(0|[1-9]\d*)\..*/)?.[0] ?? []);

  async function filled() {
    const disk = new TestDisk();
    const rig = await openRig(disk, options);
    for (const _ of upTo(10)) await rig.append(0, [KILOBYTE]);
    return { disk, rig };
  }

  test('retention by size keeps at least retentionBytes and reports the rest as a gap, also after a power cut', async () => {
    const { disk, rig } = await filled();
    await rig.store.current.retain(rig.log(), { action: 'delete', ageMs: HOUR_MS, retentionBytes: 4000 });
    for (const { read } of [rig, { read: async () => (await openRig(disk.cutPower(), options)).read() }]) {
      const { values, gaps } = await read();
      expect([...values.keys()]).toEqual([6, 7, 8, 9]);
      expect(gaps).toEqual([{ fromOffset: 0, toOffset: 6, reason: 'retention' }]);
    }
  });

  test('retention by age empties a quiet partition, whose offsets go on', async () => {
    const { disk, rig } = await filled();
    const policy = { action: 'delete', ageMs: HOUR_MS } as const;
    await rig.store.current.retain(rig.log(), policy, Date.now() + HOUR_MS / 2);
    expect((await rig.read()).values.size).toBe(10);
    await rig.store.current.retain(rig.log(), policy, Date.now() + HOUR_MS);
    expect(rig.log().storage.cache.bytes).toBe(0);

    const after = disk.cutPower();
    const restarted = await openRig(after, options);
    expect(await restarted.append(0, ['new'])).toBe(10);
    expect((await restarted.read()).gaps).toEqual([{ fromOffset: 0, toOffset: 10, reason: 'retention' }]);
    await restarted.store.close();
    expect(segmentFiles(after)).toEqual(['10.log']);
  });

  test.for([false, true])('archives hold every expired message (compressed: %s)', async (compress) => {
    const { disk, rig } = await filled();
    await rig.store.current.retain(
      rig.log(),
      { action: 'archive', ageMs: HOUR_MS, compress },
      Date.now() + HOUR_MS,
    );
    expect(segmentFiles(disk).sort()).toEqual(
      [0, 3, 6, 9].map((base) => `${base}.arc${compress ? '.gz' : ''}`),
    );
    const archives = disk.files().flatMap(([path]) => (path.includes('.arc') ? [disk.contents(path)] : []));
    const bytes = Buffer.concat(archives.map((archive) => (compress ? gunzipSync(archive) : archive)));
    expect([...valuesIn(bytes).keys()].sort()).toEqual(upTo(10));
  });
});

test('a disk that the journal has filled takes writes again once their topic is deleted', async () => {
  const disk = new TestDisk();
  disk.capacity = 400_000;
  const rig = await openRig(disk);
  const fill = async () => {
    for (;;) await rig.append(0, [KILOBYTE.repeat(5)]);
  };
  await expect(fill()).rejects.toMatchObject({ code: 'DISK_FULL' });
  await rig.store.discard(7);
  await rig.store.current.checkpoint();
  rig.store.create({ topicId: 8, index: 0, name: 'u', folder: '/data/8/0', segmentBytes: 1e6 });
  rig.store.current.append(rig.store.current.log(8, 0), batchOf([KILOBYTE.repeat(200)]), 1);
  await until(() => expect(rig.store.current.log(8, 0).durableEnd).toBe(1));
});

describe.for([
  ['the journal', {}],
  ['the segments', { directBytes: 1 }],
] as const)('a disk that fills while rounds go to %s', ([, tuning]) => {
  const options = { tuning: { ...tuning, checkpointBytes: 50_000 } };

  async function overfilled() {
    const disk = new TestDisk();
    disk.capacity = 400_000;
    const rig = await openRig(disk, options);
    let acknowledged = 0;
    const fill = async () => {
      for (;;) acknowledged = (await rig.append(0, [KILOBYTE.repeat(5)])) + 1;
    };
    await expect(fill()).rejects.toMatchObject({ code: 'DISK_FULL', retriable: true });
    expect(acknowledged).toBeGreaterThan(20);
    return { disk, rig, acknowledged };
  }

  test('the store refuses writes, serves reads through a restart, and resumes when space is freed', async () => {
    const { disk, rig, acknowledged } = await overfilled();
    await expect(rig.append(0, ['refused'])).rejects.toMatchObject({
      code: 'DISK_FULL',
      outcome: 'not-written',
    });

    const after = disk.cutPower();
    after.capacity = after.usedBytes;
    const restarted = await openRig(after, options);
    expect((await restarted.read()).values.size).toBeGreaterThanOrEqual(acknowledged);
    await expect(restarted.append(0, [KILOBYTE.repeat(300)])).rejects.toMatchObject({ code: 'DISK_FULL' });

    after.capacity = Number.POSITIVE_INFINITY;
    const offset = await until(() => restarted.append(0, ['resumed']));
    const { values, gaps } = await (await openRig(after.cutPower(), options)).read();
    expect([values.size, values.get(offset as number), gaps]).toEqual([
      (offset as number) + 1,
      'resumed',
      [],
    ]);
    expect([...values.values()]).not.toContain('refused');
  });

  test('retention frees space, and writes resume', async () => {
    const { rig, acknowledged } = await overfilled();
    await rig.store.current.retain(rig.log(), { action: 'delete', ageMs: HOUR_MS }, Date.now() + HOUR_MS);
    expect(await until(() => rig.append(0, ['resumed']))).toBeGreaterThanOrEqual(acknowledged);
    expect([...(await rig.read()).values.values()]).toEqual(['resumed']);
  });
});
