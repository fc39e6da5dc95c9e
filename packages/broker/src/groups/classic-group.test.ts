import { NEW_KAFKA_GROUP } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { ClassicGroup, NO_ASSIGNMENT } from './classic-group.ts';
import { MAX_GROUP_BYTES, MAX_MEMBERS } from './limits.ts';

/** A group whose writes are stored as soon as time passes. Each request gives an object that its answer fills in. */
function groupScene({ hasMemory = true } = {}) {
  let writes = 0;
  let serial = 0;
  const host = { store: () => writes++, reserve: () => hasMemory, uniqueId: () => String(++serial) };
  const group = new ClassicGroup(NEW_KAFKA_GROUP, host);
  const ask = (kind, request) => {
    const answer = {};
    const fill = (fields) => Object.assign(answer, fields);
    try {
      group[kind](request, { resolve: fill, reject: fill });
    } catch (error) {
      fill(error);
    }
    return answer;
  };
  const join = (fields = {}, names = ['range']) =>
    ask('join', {
      ...{ memberId: '', instanceId: null, clientId: 'c', clientHost: '', protocolType: 'consumer' },
      ...{
        sessionTimeoutMs: 10_000,
        rebalanceTimeoutMs: 3000,
        protocols: names.map((name) => ({ name, bytes: '' })),
      },
      ...fields,
    });
  const sync = ({ memberId, generation }, assignment = NO_ASSIGNMENT) =>
    ask('sync', { memberId, generation, instanceId: null, assignmentOf: () => assignment });
  const storeAll = () => {
    for (; writes > 0; writes--) group.onStored();
  };
  const wait = (ms) => {
    storeAll();
    group.advance(ms);
    storeAll();
  };
  return { group, join, sync, wait };
}

test('members that start together share the first generation, and agree on the assignor that most prefer', () => {
  const { join, wait } = groupScene();
  const answers = [
    ['range', 'sticky'],
    ['own', 'sticky', 'range'],
    ['sticky', 'range'],
  ].map((names) => {
    wait(400);
    return join({}, names);
  });
  wait(400);
  expect(answers).toEqual([{}, {}, {}]);
  wait(100);
  expect(answers).toMatchObject(Array(3).fill({ generation: 1, protocol: 'sticky', leaderId: 'c-1' }));
});

test('a rebalance drops a member that does not join in time, but keeps a static one until its session ends', () => {
  const { group, join, sync, wait } = groupScene();
  const first = [join({ instanceId: 'static' }), join()];
  wait(500);
  for (const answer of first) sync(answer);
  const newcomer = join();
  wait(3000);
  expect(newcomer).toMatchObject({
    leaderId: 'c-3',
    members: [{ memberId: 'static-1' }, { memberId: 'c-3' }],
  });
  sync(newcomer);
  wait(7000);
  expect(group.current.members).toMatchObject([{ memberId: 'c-3' }]);
});

test('a rebalance waits for an id that has been handed out, until the id is forgotten', () => {
  const { group, join, wait } = groupScene();
  const { memberId } = join({ acceptsMemberId: true, sessionTimeoutMs: 2000 });
  const other = join();
  wait(1900);
  expect(other).toEqual({});
  wait(100);
  expect(other).toMatchObject({ generation: 1 });
  expect(join({ memberId })).toMatchObject({ code: 'UNKNOWN_MEMBER_ID' });
  expect(group.state).toBe('CompletingRebalance');
});

test('a group refuses members, subscriptions and assignments past its limits', () => {
  const full = groupScene();
  const codes = Array.from({ length: MAX_MEMBERS + 1 }, () => full.join({ acceptsMemberId: true }).code);
  expect(codes.slice(-2)).toEqual(['MEMBER_ID_REQUIRED', 'GROUP_MAX_SIZE_REACHED']);
  expect(full.join({ memberId: 'c-1' })).toEqual({});

  const { group, join, sync, wait } = groupScene();
  const bytes = 'x'.repeat(MAX_GROUP_BYTES / 2);
  const [first, second] = [1, 2].map(() => join({ protocols: [{ name: 'range', bytes }] }));
  wait(500);
  expect([first.generation, second.code]).toEqual([1, 'GROUP_MAX_SIZE_REACHED']);
  expect(sync(first, { bytes, partitions: [] }).code).toBe('GROUP_MAX_SIZE_REACHED');
  expect(group.state).toBe('CompletingRebalance');
  expect(groupScene({ hasMemory: false }).join().code).toBe('GROUP_MAX_SIZE_REACHED');
});
