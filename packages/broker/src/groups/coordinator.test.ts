import { paths, Registry } from '@metaq/common/zookeeper';
import { afterEach, expect, test, vi } from 'vitest';
import { QUIET } from '../../../../test/support/quiet.ts';
import { GroupCoordinator } from './coordinator.ts';
import { MAX_GROUPS } from './limits.ts';

afterEach(() => void vi.useRealTimers());

async function coordinatorScene({ onTestFinished }) {
  const registry = Registry.local();
  for (const path of [paths.coordinatorFence, paths.groups, paths.topic('t')]) await registry.ensure(path);
  const fail = (error?) => expect.fail(error);
  const options = { session: registry.session, fenceVersion: 0, logger: QUIET, onFenced: fail, onBug: fail };
  const coordinator = new GroupCoordinator(options);
  onTestFinished(() => coordinator.close());
  const commit = (group, committed) =>
    coordinator.commit(group, { memberId: '', instanceId: null, generation: -1 }, [
      { topic: 't', partitions: ['0-0'], changes: new Map([['0-0', committed]]) },
    ]);
  return { registry, commit };
}

test('removes a Kafka group that has had no members and no offsets for a whole scan, and no other', async (context) => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  const { registry, commit } = await coordinatorScene(context);
  await registry.ensure(paths.members('native'));
  for (const group of ['kept', 'unused']) await commit(group, { offset: 1, metadata: 'note' });
  await commit('unused', undefined);
  await vi.advanceTimersToNextTimerAsync();
  expect(await registry.children(paths.groups)).toEqual(['kept', 'native', 'unused']);
  await vi.advanceTimersToNextTimerAsync();
  expect(await registry.children(paths.groups)).toEqual(['kept', 'native']);
});

test('makes no more groups than ZooKeeper can list', async (context) => {
  const { registry, commit } = await coordinatorScene(context);
  for (let number = 1; number < MAX_GROUPS; number++) await registry.create(paths.group(`g${number}`));
  const committed = { offset: 1, metadata: '' };
  await commit('last', committed);
  await expect(commit('one more', committed)).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  await expect(commit('g1', committed)).resolves.toEqual(new Set());
});
