import { loadConfig } from '@metaq/broker';
import { ensureCluster, paths } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { QUIET } from '../../../../test/support/quiet.ts';
import { Random } from '../../../../test/support/random.ts';
import { openRegistry } from '../../../../test/support/registry.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';
import { DataFolder } from '../topics/data-folder.ts';
import { SnapshotRestoreCounter } from './rollback-counter.ts';

test('a restored node or folder counts as a rollback, and a power cut or a kill at any write does not', async (context) => {
  const zookeeper = freshRoot();
  const registry = await openRegistry(context, { zookeeper });
  const clusterId = await ensureCluster(registry);
  const { system } = await loadConfig({ system: { brokerId: 0, dataPath: '/data' }, topics: { '*': {} } });
  const options = {
    logger: QUIET,
    backup: { current: { isDraining: false, groups: [], prepared: [] }, refresh: async () => {} },
    onFatal: expect.fail,
  };
  const open = async (disk: TestDisk) => {
    const folder = await DataFolder.open(disk, system);
    if (!folder.stamp) await folder.write({ clusterId, storageId: 's', topics: [] });
    return SnapshotRestoreCounter.open(folder, registry, system);
  };
  const rollbackOn = async (disk: TestDisk) => (await (await open(disk.kill())).compare()).rollback;
  const run = async (counter: SnapshotRestoreCounter) => {
    await counter.start(options);
    await counter.stop();
    await counter.close();
  };

  let disk = new TestDisk(new Random(1));
  await run(await open(disk));
  const path = paths.counter(0, 0);
  const oldNode = (await registry.read(path)).data;
  const oldFiles = [0, 1].map((copy) => disk.contents(`/data/broker-0/counter.${copy}`));

  let crashes = 0;
  for (const how of ['cutPower', 'kill'] as const) {
    for (let step = 1, hasCrashed = true; hasCrashed; step++) {
      disk = disk.kill();
      const counter = await open(disk);
      let steps = 0;
      const crash = new Promise<boolean>((resolve) => {
        disk.onChange = () => ++steps === step && new Promise(() => resolve(true));
      });
      hasCrashed = await Promise.race([crash, run(counter).then(() => false)]);
      disk = disk[how]();
      crashes += Number(hasCrashed);
      expect(await rollbackOn(disk), `${how} at step ${step}`).toBeUndefined();
    }
  }
  expect(crashes).toBeGreaterThan(40);

  const newNode = (await registry.read(path)).data;
  await registry.write(path, oldNode);
  expect(await rollbackOn(disk)).toBe('registry');
  await registry.write(path, newNode);
  for (const [copy, bytes] of oldFiles.entries()) disk.damage(`/data/broker-0/counter.${copy}`, () => bytes);
  expect(await rollbackOn(disk)).toBe('folder');
});
