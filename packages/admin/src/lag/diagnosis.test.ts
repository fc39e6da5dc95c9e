import { describe, expect, test } from 'vitest';
import { explainLag } from './findings.ts';
import { GroupLagTrends } from './trends.ts';

const MEMBERS = [{ consumerId: 'a', topics: ['t'] }];

/** A count that rises by `size` every `seconds`, beginning at once or after the first period. */
const every =
  (seconds, size, first = 0) =>
  (second) =>
    size * (Math.floor(second / seconds) + first);
const countOf = (plan, second) => (typeof plan === 'function' ? plan(second) : plan * second);

/**
 * Surveys partitions every two seconds, and gives the findings of each survey. A plan says how many messages arrive
 * and are finished, as a rate or as a function of the time. Without a `report`, its owner is of version 0.1.0.
 */
function history(plans, { seconds = 20, members = MEMBERS, letters = undefined, protocol = 'native' } = {}) {
  const trends = new GroupLagTrends();
  return Array.from({ length: seconds / 2 + 1 }, (_, survey) => {
    const second = 2 * survey;
    const partitions = plans.map(({ arriving, finishing, backlog = 0, report, ...more }, index) => {
      const endAt = (time) => backlog + countOf(arriving, time);
      const [offset, endOffset] = [countOf(finishing, second), endAt(second)];
      let arrivedAt = second;
      while (arrivedAt >= 0 && endAt(arrivedAt - 1) > offset) arrivedAt--;
      const lagMs =
        endOffset > offset ? 1000 * (arrivedAt < 0 ? second + backlog / 100 : second - arrivedAt) : 0;
      return {
        ...{ topic: 't', partition: `0-${index}`, owner: 'a', retry: null, expired: 0, problem: null },
        ...{ offset, endOffset, lag: endOffset - offset, lagMs },
        messagesBefore: { start: 0, offset, end: endOffset },
        member: report ? { isCpuBound: false } : null,
        report: report ? { reader: 'handler', rate: finishing, ...report } : null,
        ...more,
      };
    });
    const letterCount = letters === undefined ? null : letters * second;
    const [group] = trends.add([{ group: 'g', protocol, members, partitions, letterCount }], 1000 * second);
    return explainLag(group).findings;
  });
}

const watch = (...scene) => history(...scene).at(-1);
/** The most pressing cause of each survey, without repeats. */
const phasesOf = (...scene) =>
  history(...scene)
    .map(([first]) => first?.cause ?? 'none')
    .filter((cause, at, all) => cause !== all[at - 1]);

const LEVEL = { arriving: 100, finishing: 100, backlog: 50 };
const behind = (arriving, finishing, more = {}) => ({ arriving, finishing, backlog: 10_000, ...more });
const reported = (arriving, finishing, report = {}, more = {}) =>
  behind(arriving, finishing, { report, ...more });
const idle = { arriving: 0, finishing: 0, owner: null };
const down = { ...LEVEL, lag: null, lagMs: null, messagesBefore: null, problem: 'Broker 0 is away.' };
const retry = { offset: 0, attempt: 3 };
const hang = { oldestCall: { offset: 0, forMs: 40_000 }, isHung: true };
const LONG = { seconds: 40 };

test.each([
  ['nothing, while it keeps up', [LEVEL, LEVEL], {}, []],
  ['nothing, with no members and nothing to read', [idle], { members: [] }, []],
  ['nothing, for the moment of a rebalance', [{ ...LEVEL, owner: null }], {}, []],
  ['nothing, for a retry that holds up nothing', [{ ...LEVEL, retry }], {}, []],
  ['no members, at the first look', [{ ...idle, backlog: 1 }], { members: [], seconds: 0 }, ['no-members']],
  ['a topic that was left', [behind(0, 0)], { members: [{ topics: ['u'] }] }, ['unsubscribed']],
  ['a partition with no owner', [LEVEL, behind(100, 0, { owner: null })], {}, ['unowned']],
  ['no verdict at the first look', [behind(100, 50)], { seconds: 0 }, ['measuring']],
  ['slow consumers', [behind(100, 50), behind(100, 50)], {}, ['slow']],
  ['a slow consumer of a single partition', [behind(100, 50)], {}, ['slow']],
  ['slow consumers, where no partition is hot', [behind(100, 50), LEVEL, LEVEL], {}, ['slow']],
  ['a slow member', [behind(100, 20, { owner: 'b' }), LEVEL, LEVEL], {}, ['slow-member']],
  [
    'a slow member among slow ones',
    [behind(100, 5, { owner: 'b' }), behind(100, 50)],
    {},
    ['slow-member', 'slow'],
  ],
  ['a hot partition', [behind(900, 200), LEVEL, LEVEL], {}, ['hot']],
  ['no hot partition, where all are behind', [behind(900, 50), behind(100, 50)], {}, ['slow']],
  ['a backlog that shrinks', [behind(100, 200)], {}, ['catching-up']],
  ['messages that expired', [{ ...LEVEL, expired: 7 }], {}, ['expired']],
  [
    'several, the most pressing first',
    [behind(100, 50), behind(100, 0), down],
    LONG,
    ['unavailable', 'stalled', 'slow'],
  ],

  ['a retry, at the first look', [reported(100, 0, { retry }, { retry })], { seconds: 0 }, ['retrying']],
  ['a hang, at the first look', [reported(100, 0, hang)], { seconds: 0 }, ['stuck']],
  ['a hang among calls that go on', [reported(100, 0, { ...hang, rate: 100 })], {}, ['stuck']],
  ['a hang in a retry', [reported(100, 0, { ...hang, retry }, { retry })], {}, ['stuck']],
  [
    'no verdict on a long call',
    [reported(100, 0, { oldestCall: { forMs: 12_000 }, rate: 100 })],
    {},
    ['measuring'],
  ],
  [
    'no verdict on a long call whose report is not the latest',
    [reported(100, 0, { oldestCall: { forMs: 3000 }, rate: 100 })],
    {},
    ['measuring'],
  ],
  [
    'one hang in all the partitions of a loop',
    [reported(9, 0, { reader: 'loop' }), reported(1, 0, { reader: 'loop', ...hang })],
    {},
    ['stuck'],
  ],
  ['a pause', [reported(100, 0, { waitsFor: 'resume' })], {}, ['paused']],
  ['a broker out of reach', [reported(100, 0, { waitsFor: 'broker' })], {}, ['cannot-fetch']],
  ['keys that move', [reported(100, 0, { waitsFor: 'keys' })], {}, ['keys-moving']],
  ['no receivers', [reported(100, 0, { reader: 'http', waitsFor: 'receiver' })], {}, ['no-receivers']],
  ['slow receivers', [reported(100, 50, { reader: 'http', waitsFor: 'receiver' })], {}, ['slow']],
  ['a redrive', [reported(100, 0, { isRedriving: true, rate: 500 })], {}, ['redriving']],
  ['a filter that gains ground', [reported(100, 200, { rate: 2, offsetRate: 200 })], {}, ['catching-up']],
  ['bursts that only the member has seen', [reported(0, 10, { burstRate: 20 })], {}, ['slow']],
  [
    'dead letters, though it keeps up',
    [{ ...LEVEL, report: { outcomes: [50, 50] } }],
    {},
    ['dead-lettering'],
  ],
  ['nothing, for a few dead letters', [{ ...LEVEL, report: { outcomes: [50, 5] } }], {}, []],
])('finds %s', (_, plans, options, causes) => {
  expect(watch(plans, options).map(({ cause }) => cause)).toEqual(causes);
});

describe('when a member sends no reports', () => {
  test.each([
    ['a standstill is no progress, in the end', [behind(100, 0)], ['measuring', 'stalled']],
    ['a retry counts once the offset stands', [behind(100, 0, { retry })], ['measuring', 'retrying']],
    [
      'a replay that passes an old retry is not retrying',
      [behind(0, 50, { retry })],
      ['measuring', 'catching-up'],
    ],
    ['a handler that takes 15 s is slow, and stays so', [behind(1, every(15, 1))], ['measuring', 'slow']],
    [
      'slow batches that gain ground go on doing so',
      [behind(1, every(15, 500))],
      ['measuring', 'catching-up'],
    ],
    [
      'slow batches that take all that waits keep up',
      [{ arriving: 10, finishing: (second) => Math.max(0, every(15, 150, -1)(second) + 10) }],
      ['none', 'measuring', 'none'],
    ],
  ])('%s', (_, plans, phases) => {
    expect(phasesOf(plans, { seconds: 120 })).toEqual(phases);
  });

  test('dead letters are detected from the growth of the dead-letter topic', () => {
    expect(watch([LEVEL], { letters: 100 })).toMatchObject([{ cause: 'dead-lettering' }]);
    expect(watch([LEVEL], { letters: 1 })).toEqual([]);
  });
});

test.each([
  ['is never said to keep up while messages pile up', 2, 1, ['none', 'measuring', 'slow']],
  ['keeps up if each call takes all that waits', every(15, 150, 1), 150, ['none']],
  ['keeps up with one message at a time', every(15, 1, 1), 1, ['none']],
])('a handler that reports calls of 15 s %s', (_, arriving, callSize, phases) => {
  const report = { rate: callSize / 15, longestCallMs: 15_000 };
  const plan = { arriving, finishing: every(15, callSize), report };
  expect(phasesOf([plan], { seconds: 90 })).toEqual(phases);
});

test.each([
  ['loses ground is slow between them too', 15, 0, 'slow'],
  ['gains ground is catching up during them too', 40, 10_000, 'catching-up'],
])('a group that, on bursts, %s', (_, finishing, backlog, cause) => {
  const surveys = history([{ arriving: every(30, 600, 1), finishing, backlog }], { seconds: 240 });
  expect(new Set(surveys.slice(31).map(([first]) => first.cause))).toEqual(new Set([cause]));
});

test.each([
  ['waiting handlers', {}, {}, /^(?!.*members).*Raise concurrency/],
  [
    'a busy process',
    {},
    { member: { isCpuBound: true } },
    /concurrency would not help. Add members, up to 2/,
  ],
  ['a loop', { reader: 'loop' }, {}, /Add members, up to 2/],
  ['few keys', { waitsFor: 'key' }, {}, /neither members nor concurrency/],
  ['HTTP receivers', { reader: 'http' }, {}, /^Run more receivers/],
])('the advice for %s is what would help', (_, report, more, advice) => {
  const plan = reported(100, 50, report, more);
  expect(watch([plan, plan])[0].advice).toMatch(advice);
  // With a partition each, no further member would get one.
  expect(watch([plan, { ...plan, owner: 'b' }])[0].advice).not.toContain('Add members');
});

test('a finding has the evidence of its own partitions alone', () => {
  expect(watch([LEVEL, behind(800, 200), LEVEL])).toMatchObject([
    {
      ...{ partitionCount: 1, lag: 22_000, partition: '0-1' },
      evidence: "t 0-1 takes 80% of its topic's messages: 800/s arrive and 200/s are finished.",
    },
  ]);
  expect(watch([behind(100, 20, { owner: 'b' }), LEVEL])[0].evidence).toMatch(/^b finishes 20\/s .* 100\/s/);
});

test('an offset that stood with nothing to read has not stalled when a message comes', () => {
  const arriving = (second) => Number(second >= 60);
  expect(phasesOf([{ arriving, finishing: 0 }], { seconds: 80 })).toEqual(['none', 'measuring']);
});

describe('a group of Kafka clients', () => {
  const kafka = { protocol: 'kafka', seconds: 60 };

  test('keeps up though it commits only every five seconds', () => {
    const committing = { arriving: 100, finishing: every(5, 500), backlog: 300 };
    expect(phasesOf([committing], kafka)).toEqual(['none']);
    expect(phasesOf([committing], { seconds: 60 })).not.toEqual(['none']);
  });

  test.for([
    ['uncommitted', behind(0, 0, { offset: null }), /began at the end/],
    ['stalled', behind(10, 0), /enable.auto.commit/],
    ['slow', behind(100, every(5, 250)), /more partitions.*each record/],
    ['unowned', behind(10, 0, { owner: null }), /metadata.max.age.ms/],
  ])('gets advice that fits its clients when it is %s', ([cause, plan, advice]) => {
    expect(watch([plan], kafka)).toMatchObject([{ cause, advice: expect.stringMatching(advice) }]);
  });
});
