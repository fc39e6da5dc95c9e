import fc from 'fast-check';
import independentMurmur2 from 'kafkajs/src/producer/partitioners/default/murmur2.js';
import { expect, test } from 'vitest';
import { murmur2 } from './fixed-key-routing.ts';

test('murmur2 agrees with the Java-compatible one of kafkajs on any bytes', () => {
  fc.assert(
    fc.property(fc.uint8Array({ maxLength: 40 }), (key) => {
      expect(murmur2(key)).toBe(independentMurmur2(Buffer.from(key)) | 0);
    }),
  );
});
