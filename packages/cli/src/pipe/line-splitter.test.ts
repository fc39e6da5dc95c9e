import { isUtf8 } from 'node:buffer';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LineSplitter, TOO_LONG } from './line-splitter.ts';

function splitAll(chunks, maxBytes = 1000) {
  const splitter = new LineSplitter(maxBytes);
  return [...chunks.flatMap((chunk) => splitter.push(Buffer.from(chunk))), ...splitter.end()];
}

test('the lines are the same wherever the input is cut', () => {
  const piece = fc.constantFrom('a', '订', '\r', '\n', '\r\n', [0xff]).map((text) => Buffer.from(text));
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 40 }), fc.array(fc.nat(60)), (pieces, cuts) => {
      const input = Buffer.concat(pieces);
      const ends = [0, ...cuts.sort((a, b) => a - b), 1000];
      const chunks = ends.slice(1).map((end, i) => input.subarray(ends[i], end));

      const written = input.toString('latin1').match(/[^\n]*\n|[^\n]+/g) ?? [];
      const expected = written.map((line) => Buffer.from(line.replace(/\r?\n$/, ''), 'latin1'));
      expect(splitAll(chunks)).toEqual(expected.map((line) => (isUtf8(line) ? line.toString() : line)));
    }),
    { seed: 1, numRuns: 500 },
  );
});

test('a line past the limit is dropped alone', () => {
  expect(splitAll(['a\n123', '45', '6\n123', '45\n123456'], 5)).toEqual(['a', TOO_LONG, '12345', TOO_LONG]);
});
