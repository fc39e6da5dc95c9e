import fc from 'fast-check';
import { expect, test } from 'vitest';
import { encodeFrame, HEARTBEAT } from './frame.ts';
import { FrameReader } from './frame-reader.ts';
import type { FrameMemory } from './frame-splitter.ts';

const frames = fc.array(
  fc.record({
    header: fc.array(fc.oneof(fc.nat(), fc.string()), { maxLength: 5 }),
    body: fc.array(
      fc
        .tuple(fc.constantFrom(0, 1, 50, 5000, 70_000), fc.nat(255))
        .map(([size, fill]) => Buffer.alloc(size, fill)),
      { maxLength: 3 },
    ),
  }),
  { maxLength: 6 },
);

function readerOf(memory?: FrameMemory) {
  const received: { header: unknown; body: Buffer }[] = [];
  const reader = new FrameReader({
    limits: { maxHeaderBytes: 1000, maxBodyBytes: 300_000 },
    memory,
    onFrame: (header, body) => received.push({ header, body: memory ? Buffer.from(body) : body }),
  });
  return { reader, received };
}

test('frames come out whole and in order, however the stream is cut and whenever memory is short', () => {
  const cuts = fc.infiniteStream(fc.constantFrom(1, 3, 8, 100, 20_000, 1e6));
  const shortages = fc.option(fc.infiniteStream(fc.boolean()), { nil: undefined });
  fc.assert(
    fc.property(frames, cuts, shortages, (sent, cut, shortage) => {
      const { reader, received } = readerOf(
        shortage && {
          take: (bytes) => (shortage.next().value ? undefined : Buffer.alloc(bytes + 7)),
          give: (buffer) => void buffer.fill(0xee),
        },
      );
      const stream = Buffer.concat(
        sent.flatMap(({ header, body }) => [HEARTBEAT, ...encodeFrame(header, body)]),
      );
      for (let position = 0; position < stream.length; ) {
        const space = reader.space();
        while (reader.isStarved) reader.push(Buffer.alloc(0));
        const length = stream.copy(space, 0, position, position + cut.next().value);
        reader.push(space, length);
        position += length;
      }
      while (reader.isStarved) reader.push(Buffer.alloc(0));

      expect(received.map(({ header }) => header)).toEqual(sent.map(({ header }) => header));
      expect(sent.every(({ body }, index) => Buffer.concat(body).equals(received[index].body))).toBe(true);
    }),
    { seed: 1, numRuns: 300 },
  );
});

test('any bytes give frames or a typed error', () => {
  const frameLike = fc
    .uint8Array({ minLength: 1, maxLength: 40 })
    .map((header) => Buffer.from([header.length, 0, 0, 0, 0, 0, 0, 0, ...header]));
  fc.assert(
    fc.property(fc.oneof(frameLike, fc.uint8Array()), (bytes) => {
      try {
        readerOf().reader.push(Buffer.from(bytes));
      } catch (error) {
        expect(error).toMatchObject({ code: 'BAD_FRAME' });
      }
    }),
    { seed: 1, numRuns: 3000 },
  );
});

test('a length past the limit is refused before any memory is taken', () => {
  const { reader } = readerOf({ take: () => expect.fail('took memory'), give() {} });
  expect(() => reader.push(Buffer.from([1, 0, 0, 0, 0, 0, 0, 0x7f]))).toThrow(
    'body of 2130706432 bytes, and the limit is 300000',
  );
});

test("an HTTP server's reply is known for one", () => {
  const reply = Buffer.from('HTTP/1.1 400 Bad Request\r\n\r\n');
  expect(() => readerOf().reader.push(reply)).toThrow('speaks HTTP');
});
