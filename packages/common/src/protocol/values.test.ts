import { execFileSync } from 'node:child_process';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { MAX_VALUE_DEPTH } from './value-check.ts';
import { packValue, unpackValue } from './values.ts';

const roundTrip = (value) => unpackValue(Buffer.from(packValue(value)));
const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 1);

const text = fc.string({ unit: 'binary', size: 'medium' }).filter((each) => !each.startsWith('\ufeff'));
const { plainData } = fc.letrec((tie) => ({
  plainData: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom(null, true, false, -0),
    fc.double(),
    fc.maxSafeInteger(),
    fc.integer(),
    fc.bigInt({ min: -(2n ** 70n), max: 2n ** 70n }),
    fc.bigInt(),
    text,
    fc.date({ noInvalidDate: true }),
    fc.date({ min: new Date(-5000), max: new Date(2 ** 35 * 1000), noInvalidDate: true }),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    fc.array(fc.option(tie('plainData'), { nil: undefined })),
    fc
      .array(fc.tuple(fc.oneof(text, fc.nat().map(String)), fc.option(tie('plainData'), { nil: undefined })))
      .map((entries) => Object.fromEntries(entries.filter(([name]) => name !== '__proto__'))),
  ),
}));

describe('a value comes back equal', () => {
  test('whatever plain data it is', () => {
    fc.assert(
      fc.property(plainData, (value) => void expect(roundTrip(value)).toStrictEqual(value)),
      { numRuns: 1000, seed: 1 },
    );
  });

  test.each([
    ['an undefined property', { a: undefined, b: [undefined] }],
    [
      'negative zeros beside their neighbours',
      [-0, 0, -Number.MIN_VALUE, { a: -0, b: -2 * Number.MIN_VALUE }],
    ],
    ['numbers that JSON lacks', [Number.NaN, Number.POSITIVE_INFINITY, 2 ** 63]],
    ['bigints of any size', [0n, 2n ** 63n, 2n ** 64n, -(2n ** 63n) - 1n, 7n ** 40_000n, -(7n ** 40_000n)]],
    ['the first and last dates', [new Date(-8.64e15), new Date(-1), new Date(0), new Date(8.64e15)]],
    ['names that msgpackr looks at', { constructor: 'a', toJSON: 1, hasOwnProperty: 2, __proto_: 3 }],
    ['a short text with a byte order mark', ['\ufeffa']],
    ['one object in two places', Array(2).fill({ a: 1 })],
    ['the deepest nesting', nested(MAX_VALUE_DEPTH)],
    [
      '70,000 properties',
      Object.fromEntries(Array.from({ length: 70_000 }, (_, index) => [`k${index}`, index])),
    ],
  ])('with %s', (_, value) => {
    expect(roundTrip(value)).toEqual(value);
    expect(Object.keys(roundTrip(value))).toEqual(Object.keys(value));
  });

  test('as ordinary objects and Buffers, from another realm, without a prototype, or a Uint8Array', () => {
    const value = [
      runInNewContext('({ a: [1] })'),
      Object.assign(Object.create(null), { b: 2 }),
      Uint8Array.of(3),
    ];
    expect(roundTrip(value)).toStrictEqual([{ a: [1] }, { b: 2 }, Buffer.of(3)]);
  });
});

class Order {}
class Orders extends Array {}
const cycle = { items: [{}] };
cycle.items[0].order = cycle;

test.each([
  [undefined, 'value is undefined'],
  [{ a: [new Set([1])] }, 'value.a[0] is an instance of Set'],
  [{ 'a b': new Map() }, 'value["a b"] is an instance of Map'],
  [new Order(), 'value is an instance of Order'],
  [[Orders.of(1)], 'value[0] is an instance of Orders'],
  [Object.create({ a: 1 }), 'value is an object with a prototype of its own'],
  [{ a: new Error('x') }, 'value.a is an instance of Error'],
  [{ a: /x/ }, 'value.a is an instance of RegExp'],
  [{ a: Object(1) }, 'value.a is an instance of Number'],
  [{ a: Promise.resolve() }, 'value.a is an instance of Promise'],
  [{ a: new Float32Array(1) }, 'value.a is an instance of Float32Array'],
  [new ArrayBuffer(1), 'value is an instance of ArrayBuffer'],
  [{ toJSON() {} }, 'value.toJSON is a function'],
  [[Symbol('a')], 'value[0] is a symbol'],
  [{ a: { [Symbol('a')]: 1 } }, 'value.a has a symbol for a key'],
  [{ at: new Date(Number.NaN) }, 'value.at is an invalid date'],
  [{ a: 'x\ud800' }, 'value.a holds half a surrogate pair'],
  [{ '\udc00': 1 }, 'value["\\udc00"] holds half a surrogate pair'],
  [[`\ufeff${'a'.repeat(62)}`], 'value[0] starts with a byte order mark'],
  [JSON.parse('{ "a": { "__proto__": 1 } }'), 'value.a.__proto__ has a name that a reader would not restore'],
  [Object.assign([], { 0: 1, 2: 3 }), 'value[1] is a hole in a sparse array'],
  [{ match: 'a'.match(/a/) }, 'value.match.index is a named property of an array'],
  [cycle, 'value.items[0].order refers to an object that holds it'],
  [nested(MAX_VALUE_DEPTH + 1), '[0][0]... is nested deeper than the limit of 256'],
])('what would be changed is refused, case %#', (value, message) => {
  expect(() => packValue(value)).toThrow(
    expect.objectContaining({ code: 'INVALID_VALUE', message: expect.stringContaining(message) }),
  );
});

test('a few shared parts that stand for 2^60 are refused by size', () => {
  const value = Array.from({ length: 60 }).reduce((inner) => [inner, inner], 1);
  expect(() => packValue(value, 10_000)).toThrow(/at least 10001 bytes long, and the limit .* is 10000/);
});

test('msgpackr without its native part still drops the mark that is refused for that reason', () => {
  const script = `
    const { pack, unpack } = require('msgpackr');
    console.log([61, 62].map((length) => unpack(pack('\\ufeff' + 'a'.repeat(length))).length - length).join());`;
  const env = { ...process.env, MSGPACKR_NATIVE_ACCELERATION_DISABLED: 'true' };
  expect(execFileSync(process.execPath, ['-e', script], { env, encoding: 'utf8' }).trim()).toBe('1,0');
});

test.each([3, 2000])('%i bytes inside a value stay as they are when the next is unpacked', (length) => {
  const [first] = [1, 2].map((byte) => roundTrip({ bytes: Buffer.alloc(length, byte) }));
  expect(first).toStrictEqual({ bytes: Buffer.alloc(length, 1) });
});

test('a packed value that is cut anywhere does not unpack', () => {
  const packed = packValue({ a: 'é'.repeat(40), b: [1n, 2.5, new Date(1), Buffer.of(1, 2)], c: 'end' });
  for (let length = 0; length < packed.length; length++) {
    expect(() => unpackValue(Buffer.from(packed.subarray(0, length)))).toThrow();
  }
});
