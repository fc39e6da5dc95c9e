import fc from 'fast-check';
import { expect, test } from 'vitest';
import { assignRanges } from './assignment.ts';

const members = fc.uniqueArray(fc.string({ unit: 'binary', minLength: 1 }), { minLength: 1, maxLength: 20 });
const layouts = fc.uniqueArray(fc.tuple(fc.nat(120), fc.nat(15)), { selector: ([id]) => id, maxLength: 6 });

/** In the right order by construction. */
const partitionsOf = (layout) =>
  layout
    .toSorted(([a], [b]) => a - b)
    .flatMap(([brokerId, count]) => Array.from({ length: count }, (_, index) => `${brokerId}-${index}`));
const sharesOf = (ids, partitions) => ids.toSorted().map((id) => assignRanges(ids, partitions).get(id));

test('the first members take what is left over, and numbers sort as numbers', () => {
  expect(sharesOf(['c', 'a', 'b'], ['10-0', '2-10', '2-9', '2-0', '1-0'])).toEqual([
    ['1-0', '2-0'],
    ['2-9', '2-10'],
    ['10-0'],
  ]);
});

test('members sort by code unit, whatever the locale', () => {
  expect(['Z', 'a', 'é'].map((id) => assignRanges(['é', 'a', 'Z'], ['0-0', '0-1']).get(id))).toEqual([
    ['0-0'],
    ['0-1'],
    [],
  ]);
});

test('a member that does not subscribe gets nothing', () => {
  expect([...assignRanges(['a'], ['0-0'])]).toEqual([['a', ['0-0']]]);
  expect([...assignRanges([], ['0-0'])]).toEqual([]);
});

test('the shares, in the order of their members, are the sorted partitions, each once', () => {
  fc.assert(
    fc.property(members, layouts.map(partitionsOf), (ids, partitions) => {
      expect(sharesOf(ids, partitions).flat()).toEqual(partitions);
    }),
    { seed: 1 },
  );
});

test('shares have the sizes that dealing the partitions out one by one gives', () => {
  fc.assert(
    fc.property(members, layouts.map(partitionsOf), (ids, partitions) => {
      const dealt = ids.map(
        (_, topicPartition) => partitions.filter((_, index) => index % ids.length === topicPartition).length,
      );
      expect(sharesOf(ids, partitions).map(({ length }) => length)).toEqual(dealt);
    }),
    { seed: 1 },
  );
});

test('members agree, in whatever order each has its lists', () => {
  const shuffled = (items) => fc.shuffledSubarray(items, { minLength: items.length });
  const views = fc
    .tuple(members, layouts.map(partitionsOf))
    .chain(([ids, partitions]) =>
      fc.tuple(shuffled(ids), shuffled(partitions), shuffled(ids), shuffled(partitions)),
    );
  fc.assert(
    fc.property(views, ([ids, partitions, otherIds, otherPartitions]) => {
      expect(sharesOf(otherIds, otherPartitions)).toEqual(sharesOf(ids, partitions));
    }),
    { seed: 1 },
  );
});
