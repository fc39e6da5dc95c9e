import { codecs, encodeFinishedRanges, paths } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { QUIET } from '../../../../test/support/quiet.ts';
import { openRegistry } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';
import { TailLossDetector } from './tail-loss-detector.ts';

test("a log that ends below a group's offset, or below a range that it has finished, skips those offsets", async (context) => {
  const registry = await openRegistry(context, { zookeeper: freshRoot() });
  const commits = [
    { offset: 10, ranges: [] },
    { offset: 11, ranges: [] },
    { offset: 5, ranges: [7, 10] },
    { offset: 5, ranges: [7, 11] },
  ];
  const floors = commits.map(() => 0);
  const logs = commits.map((_, index) => ({
    endOffset: 10,
    floorOffset: 0,
    raiseFloor: (offset: number) => (floors[index] = offset),
  }));
  const topics = { catalog: [], named: () => ({ stored: { partitions: 4 }, log: (index) => logs[index] }) };

  for (const path of [paths.offsets('g', 't'), paths.allFinishedRanges('g', 't'), paths.replicaSet(0)])
    await registry.ensure(path);
  const set = { epoch: 1, leader: 's', inSync: ['s'], losses: 0, members: {} };
  await registry.write(paths.replicaSet(0), codecs.replicaSet.encode(set));
  for (const [index, { offset, ranges }] of commits.entries()) {
    const partition = `0-${index}` as const;
    const data = encodeFinishedRanges(offset, ranges);
    await registry.transact([
      { type: 'create', path: paths.offset('g', 't', partition), data: String(offset) },
      { type: 'create', path: paths.finishedRanges('g', 't', partition), data },
    ]);
  }

  await new TailLossDetector(QUIET).checkStoredOffsets(registry, 0, 's', topics);
  expect(floors.map((floor) => floor > 10)).toEqual([false, true, false, true]);
});
