import { expect, test } from 'vitest';
import { groupMetrics, MAX_LABELLED_LAGS } from './group-metrics.ts';
import { MAX_LABELLED_TOPICS, replicaMetrics } from './replica-metrics.ts';

const anyone = { maySubscribe: () => true, mayUseGroup: () => true };
const samplesOf = (families, name) => families.find((family) => family.name === name).values;

test('topics past the limit share one series, so that the total stays right', () => {
  const topics = Array.from({ length: MAX_LABELLED_TOPICS + 50 }, (_, at) => ({
    topic: `t${at}`,
    messagesIn: 2,
  }));
  const none = { counts: [], sumMs: 0 };
  const stats = { topics, disk: {}, latencies: { append: none, sync: none, acknowledge: none } };
  const samples = samplesOf(replicaMetrics(stats, anyone), 'metaq_received_messages_total');
  expect(samples).toHaveLength(MAX_LABELLED_TOPICS + 1);
  expect([samples[0], samples.at(-1)]).toEqual([{ labels: { topic: 't0' }, value: 2 }, { value: 100 }]);
});

test('the groups that lag most keep their labels, and a broker reports only its own partitions', () => {
  const groups = Array.from({ length: MAX_LABELLED_LAGS + 50 }, (_, at) => ({
    group: `g${at}`,
    topics: [{ topic: 't' }],
    members: [],
    partitions: ['1-0', '1-1', '10-0'].map((partition) => ({ topic: 't', partition, lag: 3, lagMs: at })),
  }));
  const families = groupMetrics(groups, 1, anyone);
  const samples = samplesOf(families, 'metaq_group_lag_messages');
  expect(samples[0]).toEqual({ labels: { group: groups.at(-1).group, topic: 't' }, value: 6 });
  expect(samples.slice(MAX_LABELLED_LAGS)).toEqual([{ value: 300 }]);
  expect(samplesOf(families, 'metaq_group_members')).toHaveLength(MAX_LABELLED_LAGS);
});

test('a lag that leaves out a partition of this broker is marked as not known', () => {
  const partitions = [
    { topic: 't', partition: '0-0', offset: 1, lag: 3 },
    { topic: 't', partition: '1-0', offset: 1, lag: 3 },
    { topic: 't', partition: '1-1', offset: 1, lag: null },
  ];
  const groups = [{ group: 'g', topics: [{ topic: 't' }], members: [], partitions }];
  const known = (brokerId) => samplesOf(groupMetrics(groups, brokerId, anyone), 'metaq_groups_known');
  expect([known(0), known(1)]).toMatchObject([[{ value: 1 }], [{ value: 0 }]]);
});
