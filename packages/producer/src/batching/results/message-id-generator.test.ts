import { messageId } from '@metaq/common/records';
import fc from 'fast-check';
import { test } from 'vitest';
import { MessageIdGenerator } from './message-id-generator.ts';

test('a producer names a message as a consumer will, in whatever order it is asked', () => {
  const ids = new MessageIdGenerator();
  const number = fc.oneof(fc.nat(3000), fc.nat(1e6), fc.integer({ min: 0, max: 2 ** 48 - 1 }));
  fc.assert(
    fc.property(number, (each) => ids.of(each) === messageId(ids.producerId, each)),
    { numRuns: 5000, seed: 1 },
  );
});
