import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MAX_DEPTH, parseJson } from './json-reader.ts';
import { JsonWriter } from './json-writer.ts';

const MAX_VALUES = 1_000_000;

const read = (text) => parseJson(text, 'The body', MAX_VALUES);
const large = fc.bigInt({ min: 2n ** 53n, max: 2n ** 200n }).chain((size) => fc.constantFrom(size, -size));
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.double({ noNaN: true, noDefaultInfinity: true }),
    large,
    fc.string({ unit: fc.constantFrom(...'"\\[{e9', '12345678901234567890') }),
    fc.constantFrom(true, false, null),
    fc.array(tie('value')),
    fc.dictionary(fc.string(), tie('value'), { noNullPrototype: true }),
  ),
}));

test('what is written reads back equal', () => {
  fc.assert(
    fc.property(value, (given) => void expect(read(new JsonWriter('exact').write(given))).toEqual(given)),
    { numRuns: 500, seed: 1 },
  );
});

test.each([
  ['9007199254740991', 9007199254740991],
  ['9007199254740992', 9007199254740992n],
  ['-9223372036854775808', -9223372036854775808n],
  ['1.50000000000000000000E+3', 1500],
  ['0.000000000000000000001', 1e-21],
  ['0e999', 0],
  ['5e-324', 5e-324],
])('%s keeps its value', (text, number) => expect(read(text)).toBe(number));

test.each([
  '1e400',
  '-1e400',
  '1e-400',
  '3e-324',
  '9007199254740993.0',
  '0.10000000000000001',
  '9007199254740993e0',
])('%s is refused', (text) => expect(() => read(`[${text}]`)).toThrow(`The number ${text} would be rounded`));

test.each(['{12345678901234567890:1}', '012345678901234567890', '1e', '--1', '"\\"', '[1,]'])(
  '%s is no JSON',
  (text) => expect(() => read(text)).toThrow('not JSON'),
);

test('large integers and large doubles are told apart', () => {
  const text = '{"é": 9.007199254740992e15, "2": [-1e21, 9007199254740994], "1": -9007199254740993}';
  expect(read(text)).toEqual({ é: 2 ** 53, 2: [-1e21, 9007199254740994n], 1: -9007199254740993n });
  const many = Array.from({ length: 2500 }, (_, index) => 2n ** 60n + BigInt(index));
  expect(read(`[${many}]`)).toEqual(many);
  expect(() => read('[12345678901234567890,]')).toThrow('567890,]');
});

test('nesting, the number of values and the length of a number are limited', () => {
  const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
  expect(read(nested(MAX_DEPTH)).flat(MAX_DEPTH)).toEqual([]);
  expect(() => read(nested(MAX_DEPTH + 1))).toThrow('nested deeper');
  expect(() => read(`[${'0,'.repeat(MAX_VALUES)}0]`)).toThrow('1000000 values');
  expect(() => read('9'.repeat(401))).toThrow('400 characters');
});
