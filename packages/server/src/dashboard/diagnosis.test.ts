import { expect, test } from 'vitest';
import { GroupTrends } from '../lookout/group-trends.ts';
import { diagnose } from './diagnosis.ts';

const LEVEL = { arriving: 100, finishing: 100, backlog: 50 };
const MEMBERS = [{ consumerId: 'a', topics: ['t'] }];

/** Surveys partitions that move at steady rates, every two seconds, and gives the last diagnosis. */
function watch(plans, { seconds = 20, members = MEMBERS } = {}) {
  const trends = new GroupTrends();
  let last: unknown;
  for (let second = 0; second <= seconds; second += 2) {
    const partitions = plans.map(({ arriving, finishing, backlog, ...more }, index) => {
      const [offset, endOffset] = [finishing * second, backlog + arriving * second];
      const lag = endOffset - offset;
      const lagMs = lag && 1000 * (arriving ? lag / arriving : second + 60);
      const figures = {
        offset,
        endOffset,
        lag,
        lagMs,
        expired: 0,
        problem: null,
        messagesBefore: { start: 0, offset, end: endOffset },
      };
      return { topic: 't', partition: `0-${index}`, owner: 'a', retry: null, ...figures, ...more };
    });
    [last] = trends.add([{ group: 'g', members, partitions }], 1000 * second);
  }
  return diagnose(last).findings;
}

const behind = (arriving, finishing, more = {}) => ({ arriving, finishing, backlog: 10_000, ...more });
const idle = { arriving: 0, finishing: 0, backlog: 0, owner: null };
const down = {
  ...LEVEL,
  endOffset: null,
  messagesBefore: null,
  lag: null,
  lagMs: null,
  problem: 'Broker 0 is away.',
};

test.each([
  ['nothing, while it keeps up', [LEVEL, LEVEL], {}, []],
  ['nothing, with no members and nothing to read', [idle], { members: [] }, []],
  ['nothing, for the moment of a rebalance', [{ ...LEVEL, owner: null }], {}, []],
  ['nothing, for a retry that holds up nothing', [{ ...LEVEL, retry: { offset: 1, attempt: 1 } }], {}, []],
  ['no members, at the first look', [{ ...idle, backlog: 1 }], { members: [], seconds: 0 }, ['no-members']],
  ['a topic that was left', [behind(0, 0)], { members: [{ topics: ['u'] }] }, ['unsubscribed']],
  ['a partition with no owner', [LEVEL, behind(100, 0, { owner: null })], {}, ['unowned']],
  ['a retry, at the first look', [behind(100, 0, { retry: {} })], { seconds: 0 }, ['retrying']],
  ['a standstill', [LEVEL, behind(100, 0)], {}, ['stuck']],
  ['a standstill with no new messages', [behind(0, 0)], {}, ['stuck']],
  ['no verdict on a short standstill', [behind(100, 0)], { seconds: 8 }, ['measuring']],
  ['no verdict at the first look', [behind(100, 50)], { seconds: 0 }, ['measuring']],
  ['slow consumers', [behind(100, 50), behind(100, 50)], {}, ['slow']],
  ['a slow consumer of a single partition', [behind(100, 50)], {}, ['slow']],
  ['one slow member, where no partition is hot', [behind(100, 50), LEVEL, LEVEL], {}, ['slow']],
  ['a hot partition', [behind(900, 200), LEVEL, LEVEL], {}, ['hot']],
  ['no hot partition, where all are behind', [behind(900, 50), behind(100, 50)], {}, ['slow']],
  ['a backlog that shrinks', [behind(100, 200)], {}, ['catching-up']],
  ['messages that expired', [{ ...LEVEL, expired: 7 }], {}, ['expired']],
  [
    'several, the most pressing first',
    [behind(100, 50), behind(100, 0), down],
    {},
    ['unavailable', 'stuck', 'slow'],
  ],
])('finds %s', (_, plans, options, causes) => {
  expect(watch(plans, options).map(({ cause }) => cause)).toEqual(causes);
});

test('a finding has the evidence of its own partitions alone', () => {
  expect(watch([LEVEL, behind(800, 200), LEVEL])).toMatchObject([
    { partitionCount: 1, lag: 22_000, inRate: 800, outRate: 200, worst: { partition: '0-1', share: 0.8 } },
  ]);
});

test('an offset that stood with nothing to read is not stuck when a message comes', () => {
  const trends = new GroupTrends();
  const stillAt = (atMs, lag) =>
    trends.add([{ group: 'g', partitions: [{ owner: 'a', offset: 5, endOffset: 5 + lag, lag }] }], atMs)[0]
      .partitions[0].stillMs;
  expect([stillAt(0, 0), stillAt(60_000, 1), stillAt(62_000, 1), stillAt(64_000, 0)]).toEqual([
    0, 0, 2000, 0,
  ]);
});
