import { expect, test } from 'vitest';
import { until } from '../../../../test/support/registry.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

test('a round whose sync failed is on the disk before a recovery shows it, even with no room for a checkpoint', async () => {
  const disk = new TestDisk();
  const rig = await openRig(disk);
  await rig.append(0, ['first']);
  disk.failsSync = (path) => {
    if (!path.includes('journal')) return false;
    disk.failsSync = () => false;
    disk.capacity = disk.usedBytes;
    return true;
  };
  await expect(rig.append(0, ['second'])).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
  await until(() => expect(rig.store.problem?.code).toBe('DISK_FULL'));
  expect([...(await rig.read()).values.values()]).toEqual(['first', 'second']);

  const next = disk.cutPower();
  next.capacity = Number.POSITIVE_INFINITY;
  const after = await openRig(next);
  expect([...(await after.read()).values.values()]).toEqual(['first', 'second']);
  await after.store.close();
});
