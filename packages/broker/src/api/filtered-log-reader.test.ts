import {
  decodeBatches,
  readOffsetDelta,
  readRecordTag,
  recordEnd,
  unpackRecords,
} from '@metaq/common/records';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { batchOf, messagesIn, stampedBatch, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { version1Batch } from '../../../../test/support/version-1-batches.ts';
import { excerptsOf } from './excerpts.ts';

function recordsIn(bytes) {
  return decodeBatches(bytes).flatMap((batch) => {
    const { records, baseOffset, recordCount } = batch;
    const found = [];
    for (let position = 0; position < records.length; position = recordEnd(records, position)) {
      found.push({
        offset: baseOffset + readOffsetDelta(records, position),
        tag: readRecordTag(records, position),
        number: batch.numberAt(readOffsetDelta(records, position)),
        bytes: records.toString('hex', position, recordEnd(records, position)),
      });
    }
    expect(found).toHaveLength(recordCount);
    return found;
  });
}

test('the excerpts of a batch hold every matching record unchanged at its offset, and are never larger than the batch', () => {
  const message = fc.record({
    tag: fc.constantFrom('a', 'b', 'ab', 'é', undefined),
    value: fc.nat(600).map((length) => 'x'.repeat(length)),
  });
  const messages = fc.array(message, { minLength: 1, maxLength: 60, size: 'max' });
  fc.assert(
    fc.property(messages, fc.subarray(['a', 'b', 'é']), fc.nat(20), (contents, tags, skipped) => {
      const batch = stampedBatch(100, contents, { extensions: { tags: true, generation: 3 } });
      const bytes = Buffer.concat(excerptsOf(batch, batch.records, 100 + skipped, { tags: new Set(tags) }));
      const isWanted = ({ offset, tag }) => offset >= 100 + skipped && tags.includes(tag);
      expect(recordsIn(bytes).filter(isWanted)).toEqual(recordsIn(batch.bytes).filter(isWanted));
      expect(bytes.length).toBeLessThanOrEqual(batch.bytes.length);
      for (const cut of decodeBatches(bytes)) {
        expect(cut).toMatchObject({ producerId: 35, firstNumber: 36, appendTimeMs: batch.appendTimeMs });
        expect(cut.extensions.generation).toBe(3);
      }
    }),
    { seed: 5 },
  );
});

test('the excerpts of a batch hold every record that the user may read, and not a byte of any other', () => {
  fc.assert(
    fc.property(fc.array(fc.boolean(), { minLength: 1, maxLength: 40 }), fc.nat(20), (secrets, skipped) => {
      const contents = secrets.map((isSecret) => ({
        value: 1,
        headers: { kind: isSecret ? 'secret' : 'open' },
      }));
      const selection = { isAllowed: ({ kind }) => kind === 'open' };
      const batch = stampedBatch(0, contents);
      const bytes = Buffer.concat(excerptsOf(batch, batch.records, skipped, selection));
      const offsets = recordsIn(bytes).map(({ offset }) => offset);
      const allowed = [...secrets.keys()].filter((offset) => offset >= skipped && !secrets[offset]);
      expect(offsets.filter((offset) => offset >= skipped)).toEqual(allowed);
      expect(bytes.includes('secret')).toBe(false);
    }),
    { seed: 6 },
  );
});

test.for(['none', 'lz4'] as const)(
  'the excerpts of a batch of version 1 with %s stay in version 1',
  (codec) => {
    const messages = [...'abbaab'].map((tag, index) => ({
      value: tag.repeat(500),
      tag,
      number: 3 * index,
      headers: { tag },
    }));
    const batch = version1Batch(messages, { codec });
    batch.stamp({ baseOffset: 10, epoch: 1, appendTimeMs: 5 });
    const selection = { isAllowed: ({ tag }) => tag === 'a' };
    const excerpts = decodeBatches(Buffer.concat(excerptsOf(batch, unpackRecords(batch), 0, selection)));
    expect(excerpts.map(({ version }) => version)).toEqual([1, 1]);
    expect(excerpts.flatMap((each) => messagesIn(each))).toEqual(
      messagesIn(batch).filter(({ tag }) => tag === 'a'),
    );
  },
);

describe.concurrent('a fetch with tags', () => {
  async function open(context) {
    const { connect } = await (await brokerSite(context)).start();
    const connection = await connect();
    const topic = await topicOn(connection);
    let sequence = 0;
    const produce = (value, tag?) =>
      topic.produce(
        tag
          ? stampedBatch(0, [{ value, tag }], { sequence: sequence++, extensions: { tags: [tag] } })
          : batchOf([value], { producerId: 35, sequence: sequence++ }),
      );
    const fetch = async (offset, options = {}) => {
      const { reply, body } = await topic.fetch([offset], { tags: ['a'], ...options });
      return { values: [...valuesIn(body).values()], nextOffset: reply.partitions[0]?.[2] };
    };
    return { produce, fetch };
  }

  test('keeps waiting past batches that do not match, and still reports how far it has come', async (context) => {
    const { produce, fetch } = await open(context);
    const startMs = performance.now();
    const polled = fetch(0, { waitMs: 50_000 }).then((answer) => ({ ...answer, atMs: performance.now() }));
    await produce('other', 'b');
    const { values, nextOffset, atMs } = await polled;
    expect({ values, nextOffset }).toEqual({ values: [], nextOffset: 1 });
    expect(atMs - startMs).toBeGreaterThan(900);
    expect(atMs - startMs).toBeLessThan(40_000);

    await Promise.all([produce('plain'), produce('wanted', 'a'), produce('other', 'b')]);
    expect(await fetch(1, { waitMs: 50_000 })).toEqual({ values: ['wanted'], nextOffset: 4 });
  });

  test('scans a bounded number of bytes, and stops when the reply is full', async (context) => {
    const { produce, fetch } = await open(context);
    for (let index = 0; index < 12; index++) await produce(Buffer.alloc(1 << 20), 'b');
    await Promise.all(['first', 'second'].map((value) => produce(value, 'a')));
    expect(await fetch(0, { waitMs: 50_000 })).toEqual({ values: [], nextOffset: 8 });
    expect(await fetch(8, { maxBytes: 1 })).toEqual({ values: ['first'], nextOffset: 13 });
    expect(await fetch(13, { maxBytes: 1 })).toEqual({ values: ['second'], nextOffset: 14 });
  });
});
