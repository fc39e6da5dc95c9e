import { MAX_HEADERS_BYTES } from '@metaq/common/protocol';
import { RecordDraft } from '@metaq/common/records';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { stampedBatch } from '../../../../test/support/batches.ts';
import { batchContextOf, messageAt } from '../messages/message.ts';
import { deadLetterOf, originalMessageOf } from './dead-letter.ts';

const stored = (topic, offset, content) =>
  messageAt(batchContextOf({ topic, partition: '0-0' }, stampedBatch(offset, [content])), 0, offset);

test('a message comes back from its dead letter as it was', () => {
  const content = fc.record(
    {
      value: fc.oneof(fc.string(), fc.uint8Array(), fc.array(fc.integer())),
      key: fc.string(),
      id: fc.string({ minLength: 1 }),
      headers: fc.dictionary(fc.string(), fc.string(), { noNullPrototype: true }),
    },
    { requiredKeys: ['value'], noNullPrototype: true },
  );
  fc.assert(
    fc.property(content, fc.anything(), (content, error) => {
      const message = stored('orders', 7, content);
      const letter = stored('letters', 3, deadLetterOf(message, { group: 'g', attempts: 1, error }));
      expect({ ...originalMessageOf(letter) }).toEqual({ ...message });
    }),
    { seed: 5 },
  );
});

test('a dead letter can be sent whatever its headers and its error hold', () => {
  const headers = { small: 'kept', large: 'x'.repeat(MAX_HEADERS_BYTES - 30) };
  const error = new Error(`a${'😀'.repeat(100_000)}`);
  const letter = deadLetterOf(stored('orders', 7, { value: 1, headers }), { group: 'g', attempts: 1, error });
  expect(Object.fromEntries(letter.headers)).toMatchObject({
    small: Buffer.from('kept'),
    'metaq-dropped-headers': '1',
  });
  expect(() => new RecordDraft(letter.value, letter)).not.toThrow();
});
