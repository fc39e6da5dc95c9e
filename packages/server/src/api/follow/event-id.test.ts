import fc from 'fast-check';
import { expect, test } from 'vitest';
import { bookmarkOf, eventIdOf } from './event-id.ts';

const SEED = { seed: 1 };
const upTo = (max: number) => fc.integer({ min: 0, max });
const OFFSET = upTo(10 ** 15 - 1);
const PARTITION = fc.tuple(upTo(2), upTo(300)).map((parts) => parts.join('-'));
const ANCHOR = fc.record(
  { timeMs: upTo(2 ** 45), count: upTo(10_000), sum: OFFSET },
  { noNullPrototype: true },
);

test('decoding an event id returns the bookmark that was encoded', () => {
  const bookmarks = fc.record({
    topicId: upTo(2 ** 48),
    at: fc.oneof(fc.constant('earliest'), upTo(2 ** 45)),
    offsets: fc
      .array(fc.tuple(PARTITION, OFFSET), { maxLength: 300, size: 'max' })
      .map((all) => new Map(all)),
    anchors: fc.array(fc.tuple(upTo(2 ** 31), ANCHOR), { maxLength: 2 }).map((all) => new Map(all)),
  });
  fc.assert(
    fc.property(bookmarks, (bookmark) => void expect(bookmarkOf(eventIdOf(bookmark))).toEqual(bookmark)),
    SEED,
  );
});

test.each([
  ['level offsets', (index) => 10 ** 9 + ((index * 7919) % 5000), 1500],
  ['the most uneven offsets', (index) => (index % 2) * (10 ** 15 - 1), 6000],
])('512 partitions with %s fit well within a header', (_, offsetOf, maxLength) => {
  const offsets = new Map(
    Array.from({ length: 512 }, (_, index) => [`${index >> 7}-${index % 128}`, offsetOf(index)]),
  );
  expect(eventIdOf({ topicId: 2 ** 48, at: 2 ** 45, offsets, anchors: new Map() }).length).toBeLessThan(
    maxLength,
  );
});

test('arbitrary bytes in an event id are refused, or give offsets that a log could have', () => {
  fc.assert(
    fc.property(fc.uint8Array({ minLength: 1, maxLength: 40 }), fc.boolean(), (bytes, hasNoAnchors) => {
      if (hasNoAnchors) bytes[0] = 0;
      let offsets = [];
      try {
        offsets = [...bookmarkOf(`1/earliest/~${Buffer.from(bytes).toString('base64url')}`).offsets.values()];
      } catch (error) {
        expect(error.code).toBe('INVALID_OPTION');
      }
      expect(offsets.filter((offset) => !Number.isSafeInteger(offset) || offset < 0)).toEqual([]);
    }),
    { ...SEED, numRuns: 2000 },
  );
});
