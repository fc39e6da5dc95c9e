import fc from 'fast-check';
import { expect, test } from 'vitest';
import { checked } from './checked-strategy.ts';
import { STRATEGIES } from './strategies.ts';

const TOPICS = ['a', 'b', 'c', 'd'];
const ids = fc.uniqueArray(fc.string({ minLength: 1 }), { minLength: 1 }).map((list) => list.sort());
const counts = fc.tuple(...TOPICS.map(() => fc.nat(12)));
const placesOf = (sizes) =>
  sizes.flatMap((length, at) =>
    Array.from({ length }, (_, index) => ({ topic: TOPICS[at], partition: `0-${index}` })),
  );
const readingAll = (list) => list.map((consumerId) => ({ consumerId, topics: TOPICS }));
const loadsOf = (list, assigned) => list.map((id) => assigned.filter((one) => one.consumerId === id).length);

test.for(Object.values(STRATEGIES))('$name gives each partition to one of its subscribers', (strategy) => {
  fc.assert(
    fc.property(ids, counts, fc.infiniteStream(fc.subarray(TOPICS)), (list, sizes, choices) => {
      const members = list.map((consumerId) => ({ consumerId, topics: choices.next().value }));
      const topicPartitions = placesOf(sizes).filter(({ topic }) =>
        members.some(({ topics }) => topics.includes(topic)),
      );
      expect(checked(strategy).assign(members, topicPartitions)).toHaveLength(topicPartitions.length);
    }),
    { seed: 1 },
  );
});

test('balanced shares differ by one at most over all topics, and make up for a topic that one reads alone', () => {
  fc.assert(
    fc.property(ids, counts, (list, sizes) => {
      const loads = loadsOf(list, STRATEGIES.balanced.assign(readingAll(list), placesOf(sizes)));
      expect(Math.max(...loads) - Math.min(...loads)).toBeLessThanOrEqual(1);
    }),
    { seed: 2 },
  );
  const members = [...readingAll(['x']), { consumerId: 'y', topics: ['a'] }];
  expect(loadsOf(['x', 'y'], STRATEGIES.balanced.assign(members, placesOf([4, 4])))).toEqual([4, 4]);
});

test("consistent hashing moves only a leaver's partitions, and spreads them", () => {
  const assign = (list, sizes) => STRATEGIES['consistent-hash'].assign(readingAll(list), placesOf(sizes));
  fc.assert(
    fc.property(ids, counts, fc.nat(), (list, sizes, pick) => {
      fc.pre(list.length > 1);
      const leaver = list[pick % list.length];
      const stayed = assign(list, sizes).filter(({ consumerId }) => consumerId !== leaver);
      expect(assign(list.toSpliced(pick % list.length, 1), sizes)).toEqual(expect.arrayContaining(stayed));
    }),
    { seed: 3 },
  );
  const list = [...'0123456789'];
  for (const load of loadsOf(list, assign(list, [5000]))) expect(Math.abs(load - 500)).toBeLessThan(100);
});

let calls = 0;
const to = (consumerId, topicPartitions) =>
  topicPartitions.map((topicPartition) => ({ ...topicPartition, consumerId }));
test.for([
  ['left out partition 0-0', (_, topicPartitions) => to('x', topicPartitions.slice(1))],
  ['twice', (_, topicPartitions) => to('x', [...topicPartitions, topicPartitions[0]])],
  ['not a subscriber', (_, topicPartitions) => to('z', topicPartitions)],
  ['not given', () => to('x', placesOf([3]))],
  ['not an array', async () => []],
  ['each entry', () => [null]],
  ['two different answers', (_, topicPartitions) => to('xy'[calls++ % 2], topicPartitions)],
])('a strategy is refused: %s', ([fault, assign]) => {
  expect(() => checked({ name: 'own', assign }).assign(readingAll(['x', 'y']), placesOf([2]))).toThrow(fault);
});
