import { describe, expect, test } from 'vitest';
import { findFaults } from './checker.ts';
import { History } from './history.ts';

/** p:0 and p:1 have key a, p:2 has none, p:3 was refused and p:4 has an unknown outcome. */
async function soundHistory() {
  const history = new History();
  const stored = [];
  const store = (partition, offset) => async (value) => {
    stored.push({ value, topic: 't', partition, offset });
    return { partition, offset };
  };
  await history.send(store('0-0', 0), { key: 'a' });
  await history.send(store('0-0', 1), { key: 'a' });
  await history.send(store('1-0', 0));
  await history.send(() => Promise.reject({ outcome: 'not-written' }), { key: 'a' });
  await history.send(() => Promise.reject({ outcome: 'unknown' }), { key: 'a' });
  for (const [index, message] of stored.entries()) {
    Object.assign(history.start(message), { startUs: index * 10, endUs: index * 10 + 5 });
  }
  return { sends: history.sends, handlings: history.handlings, stored };
}

const copy = (id, partition, offset) => ({ value: { id }, topic: 't', partition, offset });

async function faultsAfter(change) {
  const evidence = await soundHistory();
  change(evidence);
  return [...new Set(findFaults(evidence).map(({ kind, id }) => `${kind} ${id}`))];
}

describe('the checker fails on', () => {
  test.each([
    ['a message gone from the log', (h) => h.stored.pop(), ['missing p:2']],
    ['a message that a group never handled', (h) => h.handlings.pop(), ['missing p:2']],
    [
      'nothing read at all',
      (h) => Object.assign(h, { stored: undefined, handlings: [] }),
      ['missing p:0', 'missing p:1', 'missing p:2'],
    ],
    ['an acknowledgement with the wrong offset', (h) => h.sends[2].place.offset++, ['missing p:2']],
    [
      'a refused message in the log',
      (h) => h.stored.push(copy('p:3', '0-0', 2)),
      ['not-written-present p:3'],
    ],
    ['a message that nobody sent', (h) => h.stored.push(copy('x', '0-0', 2)), ['never-sent x']],
    ['a keyed message in two partitions', (h) => h.stored.push(copy('p:1', '1-0', 1)), ['stored-twice p:1']],
    [
      'an unkeyed one twice in a partition',
      (h) => h.stored.push(copy('p:2', '1-0', 1)),
      ['stored-twice p:2'],
    ],
    [
      'a second copy where rerouting is forbidden',
      (h) => {
        h.sends[2].mayReroute = false;
        h.stored.push(copy('p:2', '0-0', 2));
      },
      ['stored-twice p:2'],
    ],
    ['two messages at one offset', (h) => h.stored.push(copy('p:4', '1-0', 0)), ['offset-shared p:4']],
    [
      'a key stored out of order',
      (h) => {
        h.handlings = [];
        h.stored[0].offset = h.sends[0].place.offset = 2;
      },
      ['out-of-order p:0'],
    ],
    [
      'a key handled out of order',
      (h) => Object.assign(h.handlings[0], { startUs: 50, endUs: 55 }),
      ['out-of-order p:0'],
    ],
    [
      'two handlers in one key',
      (h) => Object.assign(h.handlings[0], { endUs: 11 }),
      ['handlers-overlap p:1'],
    ],
    [
      'a handler that never ended',
      (h) => Object.assign(h.handlings[0], { endUs: undefined }),
      ['handlers-overlap p:1'],
    ],
    [
      'a send that never settled',
      (h) => Object.assign(h.sends[4], { outcome: 'unsettled' }),
      ['unsettled p:4'],
    ],
  ])('%s', async (_, change, faults) => {
    expect(await faultsAfter(change)).toEqual(faults);
  });
});

describe('the checker allows', () => {
  test.each([
    ['a sound history', () => {}],
    ['handlings as the only reading', (h) => Object.assign(h, { stored: undefined })],
    ['a rerouted copy', (h) => h.stored.push(copy('p:2', '0-0', 2))],
    ['a message of unknown outcome in the log', (h) => h.stored.push(copy('p:4', '0-0', 2))],
    ['a repeated delivery', (h) => h.handlings.push({ ...h.handlings[0], startUs: 90, endUs: 95 })],
    ['an excused handler to overlap', (h) => Object.assign(h.handlings[0], { endUs: 99, isExcused: true })],
    ['other keys to overlap', (h) => Object.assign(h.handlings[2], { startUs: 1, endUs: 99 })],
    [
      'other groups to overlap',
      (h) => h.handlings.push(...h.handlings.map((each) => ({ ...each, group: 'b' }))),
    ],
  ])('%s', async (_, change) => {
    expect(await faultsAfter(change)).toEqual([]);
  });
});

test('a wrapped handler is recorded, and excused only once its signal is aborted', async () => {
  const history = new History();
  const handler = history.handler(() => Promise.reject(new Error('failed')));
  await expect(handler(copy('a', '0-0', 0), new AbortController())).rejects.toThrow('failed');
  await expect(handler(copy('b', '0-0', 1), { signal: AbortSignal.abort() })).rejects.toThrow('failed');
  expect(
    history.handlings.map(({ id, isExcused, startUs, endUs }) => [id, isExcused, endUs >= startUs]),
  ).toEqual([
    ['a', false, true],
    ['b', true, true],
  ]);
});

test.for([
  ['committed', 'ab', []],
  ['aborted', '', []],
  ['unknown', '', []],
  ['unknown', 'ab', []],
  ['aborted', 'a', ['aborted-read']],
  ['aborted', 'ab', ['aborted-read']],
  ['committed', 'b', ['seen-in-part']],
  ['unknown', 'a', ['seen-in-part']],
  ['committed', '', ['missing']],
  ['committed', 'aba', ['stored-twice']],
])('a transaction that is %s, of which "%s" is stored, has the faults %j', ([outcome, ids, kinds]) => {
  const stored = [...ids].map((id, offset) => ({ value: { id }, partition: '0-0', offset }));
  const faults = findFaults({
    sends: [],
    transactions: [{ id: 't', outcome, messages: ['a', 'b'] }],
    stored,
  });
  expect(faults.map(({ kind }) => kind)).toEqual(kinds);
});

test.each([
  ['0-0', ['handlers-overlap']],
  ['1-0', []],
])('a redriven message of partition 0-0 that runs beside its key in %s gives %j', (partition, kinds) => {
  const places = [
    { partition: '0-0', offset: 0 },
    { partition, offset: 1 },
  ];
  const sends = places.map((place, count) => ({
    ...{ id: `p:${count}`, sender: 'p', key: 'k', count },
    ...{ outcome: 'acknowledged', mayReroute: false, place },
  }));
  const handlings = [
    { id: 'p:0', group: 'g', ...places[0], startUs: 0, endUs: 1 },
    { id: 'p:0', group: 'g', ...places[0], startUs: 2, endUs: 5, isRedriven: true },
    { id: 'p:1', group: 'g', ...places[1], startUs: 3, endUs: 4 },
  ];
  expect(findFaults({ sends, handlings }).map(({ kind }) => kind)).toEqual(kinds);
});
