import { spawnSync } from 'node:child_process';
import { runInNewContext } from 'node:vm';
import { build } from 'esbuild';
import fc from 'fast-check';
import { Packr } from 'msgpackr';
import { describe, expect, test } from 'vitest';
import { isPlainObject } from '../protocol/value-kinds.ts';
import { PlainPacker } from './plain-packer.ts';
import { MAX_VALUE_DEPTH } from './value-check.ts';
import { packValue, unpackValue } from './values.ts';

const roundTrip = (value) => unpackValue(Buffer.from(packValue(value)));
const nested = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 1);

const text = fc.string({ unit: 'binary', size: 'medium' });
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

describe('plain data is packed in one pass', () => {
  const packr = new Packr({ useRecords: false, variableMapSize: true, useBigIntExtension: true });
  const packer = new PlainPacker((leaf) => packr.pack(leaf));
  const hasNegativeZero = (value) =>
    Object.is(value, -0) ||
    ((Array.isArray(value) || isPlainObject(value)) && Object.values(value).some(hasNegativeZero));
  const expectSameBytes = (value) =>
    void expect(packer.pack(value, 2 ** 24)?.toString('hex')).toBe(packr.pack(value).toString('hex'));

  test('to the bytes that msgpackr would write', () => {
    const values = plainData.filter((value) => !hasNegativeZero(value));
    fc.assert(fc.property(values, expectSameBytes), { numRuns: 1000, seed: 2 });
  });

  test('on both sides of each limit of a form', () => {
    const around = (...limits) => limits.flatMap((limit) => [limit - 1, limit, limit + 1]);
    for (const number of around(32, 2 ** 7, 2 ** 8, 2 ** 15, 2 ** 16, 2 ** 31, 2 ** 32))
      expectSameBytes([number, -number]);
    for (const timeMs of around(0, 1000, 2 ** 31 * 1000, 2 ** 32 * 1000)) expectSameBytes(new Date(timeMs));
    for (const code of around(0x80, 0x800, 0xd800, 0xdfff)) expectSameBytes(String.fromCharCode(code));
    for (const length of around(11, 16, 21, 32, 64, 2 ** 8, 2 ** 16)) {
      const items = Array.from({ length }, (_, index) => index);
      expectSameBytes([items, { ...items }, ...['a', 'é', '杭', '🎉'].map((unit) => unit.repeat(length))]);
    }
  });

  test('and stays as it is while later values are packed, even from one of its getters', () => {
    const packed = Array.from({ length: 300 }, (_, index) =>
      packValue({
        text: 'x'.repeat(7 * index),
        get inner() {
          return roundTrip([index]);
        },
      }),
    );
    expect(packed.map(unpackValue)).toEqual(
      packed.map((_, index) => ({ text: 'x'.repeat(7 * index), inner: [index] })),
    );
  });

  test('unless a getter removes a property meanwhile', () => {
    const value = {
      get a() {
        return delete this.b;
      },
      b: 1,
    };
    expect(roundTrip(value)).toEqual({ a: true });
  });
});

class Order {
  lines = [];
  constructor(id) {
    this.id = id;
  }
  get isEmpty() {
    return this.lines.length === 0;
  }
}
class Orders extends Array {}
class Decimal {
  #text;
  constructor(text) {
    this.#text = text;
  }
  toJSON() {
    return this.#text;
  }
}
function Row() {
  this.id = 1;
}
Row.prototype.save = () => {};

describe('a value arrives as plain data', () => {
  test.each([
    ['a class with data fields', new Order(7)],
    ['instances inside each other', { all: [Object.assign(new Order(1), { lines: [new Order(2)] })] }],
    ['a class with no fields set', new (class Ping {})()],
    ['a class with a bound method', Object.assign(new Order(7), { save: () => {} })],
    [
      'a class with private methods',
      new (class {
        id = 1;
        #check() {}
        check() {
          this.#check();
        }
      })(),
    ],
    ["a class with a library's symbol", Object.assign(new Order(7), { [Symbol('meta')]: 1 })],
    ['a constructor function', new Row()],
    ['a static private field', runInNewContext('new (class A { static #n = 0; id = ++A.#n; })')],
    [
      'a hidden property that no getter reads',
      Object.defineProperty(new Order(7), 'database', { value: {} }),
    ],
    ['an array of its own class', Orders.of(1, new Order(2))],
    ['toJSON', { price: new Decimal('19.90'), link: new URL('https://example.com/a?b') }],
    ['toJSON of the whole value', new Decimal('1.0')],
    ['toJSON that hides what cannot be sent', { cache: new Map(), toJSON: () => ({ a: 1 }) }],
    [
      'toJSON of a Map, an Error or an array',
      [new Map(), new Error('x'), []].map((each) => Object.assign(each, { toJSON: () => 'x' })),
    ],
    ['toJSON that is told its key', { a: [{ toJSON: (key) => key }], b: { toJSON: (key) => key } }],
    [
      'toJSON that gives itself',
      {
        a: 1,
        toJSON() {
          return this;
        },
      },
    ],
    [
      'toJSON that gives a copy of itself',
      {
        a: 1,
        toJSON() {
          return { ...this, b: 2 };
        },
      },
    ],
    ['toJSON that packs a value too', { toJSON: () => roundTrip({ inner: new Order(1) }) }],
    ['boxed values', [Object(1), Object('a'), Object(false)]],
    ['a proxy', new Proxy({ a: new Proxy([1], {}) }, {})],
    ['a class of another realm', runInNewContext('new (class { a = [1] })')],
  ])('like JSON, with %s', (_, value) => {
    expect(roundTrip(value)).toStrictEqual(JSON.parse(JSON.stringify(value)));
  });

  test.each([
    [
      'dates, bytes and bigints in an instance',
      new Order([new Date(5), Buffer.of(1), 2n, -0]),
      { lines: [], id: [new Date(5), Buffer.of(1), 2n, -0] },
    ],
    [
      'dates and bytes of another realm',
      runInNewContext('[new Date(5), Uint8Array.of(1, 2).subarray(1)]'),
      [new Date(5), Buffer.of(2)],
    ],
    ['a date of its own class', [new (class extends Date {})(5)], [new Date(5)]],
    ['inherited fields', Object.create({ a: 1 }), { a: 1 }],
    ['holes', Object.assign([], { 0: -0, 2: 3 }), [-0, undefined, 3]],
    [
      'half a surrogate pair',
      { '\udc00': ['ok 🎉'.slice(0, 4), `${'a'.repeat(99)}\ud800`] },
      { '\ufffd': ['ok \ufffd', `${'a'.repeat(99)}\ufffd`] },
    ],
  ])('with %s', (_, value, expected) => {
    expect(roundTrip(value)).toStrictEqual(expected);
  });

  test('wherever its instances are, and the given value stays as it was', () => {
    const wrap = (value, choices) => {
      const choice = choices.next().value;
      let inner = value;
      if (Array.isArray(value)) inner = value.map((item) => wrap(item, choices));
      else if (isPlainObject(value)) {
        const entries = Object.entries(value).map(([name, item]) => [name, wrap(item, choices)]);
        inner = Object.assign(choice === 0 ? new (class {})() : {}, Object.fromEntries(entries));
      }
      if (typeof inner === 'object' && !ArrayBuffer.isView(inner)) Object.freeze(inner);
      return choice === 1 ? new Decimal(inner) : inner;
    };
    fc.assert(
      fc.property(plainData, fc.infiniteStream(fc.nat(3)), (value, choices) => {
        expect(roundTrip(wrap(value, choices))).toStrictEqual(value);
      }),
      { numRuns: 300, seed: 1 },
    );
  });
});

const cycle = { items: [{}] };
cycle.items[0].order = cycle;
const ownParent = new Order(1);
ownParent.lines.push(ownParent);
const balances = new WeakMap();
const BALANCE = Symbol('balance');
const HIDDEN =
  'which keeps data outside its public fields. Copy the data into a plain object, or give its class a toJSON';

class Account {
  id = 1;
  #balance = 5;
  balance() {
    return this.#balance;
  }
}

test.each(
  [
    [undefined, 'value is undefined. Send null'],
    [{ toJSON() {} }, 'value is undefined'],
    [{ a: [new Set([1])] }, 'value.a[0] is an instance of Set. Send [...set]'],
    [{ 'a b': new Map() }, 'value["a b"] is an instance of Map. Send Object.fromEntries(map)'],
    [new Order(runInNewContext('new Map()')), 'value.id is an instance of Map'],
    [{ a: { toJSON: () => [new Map()] } }, 'value.a[0] is an instance of Map'],
    [new Account(), `value is an instance of Account, ${HIDDEN}`],
    [new (class Savings extends Account {})(), `value is an instance of Savings, ${HIDDEN}`],
    [
      new (class {
        id = 1;
        get balance() {
          return balances.get(this);
        }
      })(),
      HIDDEN,
    ],
    [
      new (class {
        id = 1;
        get balance() {
          return this[BALANCE];
        }
      })(),
      HIDDEN,
    ],
    [
      runInNewContext('new (class { id = 1; get a() { return __classPrivateFieldGet(this, _a, "f"); } })'),
      HIDDEN,
    ],
    [
      new (class {
        balance = () => 5;
      })(),
      HIDDEN,
    ],
    ...[
      'new (class { id = 1; #t = 2; get t() { const s = this; return s.#t; } })',
      'new (class { id = 1; #t = 2; static read(it) { return it.#t; } })',
      'new (class { id = 1; get t() { const s = this; return __classPrivateFieldGet(s, _t, "f"); } })',
      'Object.defineProperty(new (class { id = 1; get t() { return this._row.t; } }), "_row", { value: {} })',
      `Object.defineProperty(
        new (class extends class { read(name) { return this._row[name]; } } { id = 1; get t() { return this.read('t'); } }),
        '_row',
        { value: {} },
      )`,
    ].map((source) => [runInNewContext(source), HIDDEN]),
    [new URLSearchParams('a=1'), 'Send Array.from(it)'],
    [new Headers({ a: '1' }), 'Send Array.from(it)'],
    [[1].values(), 'Send Array.from(it)'],
    [new Blob(['a']), HIDDEN],
    [new WeakMap(), HIDDEN],
    [
      { a: Object.assign(new Error('x'), { code: 1 }) },
      'value.a is an instance of Error. Send { name, message, stack }',
    ],
    [{ a: /x/ }, 'value.a is an instance of RegExp. Send { source, flags }'],
    [{ a: Promise.resolve() }, 'value.a is an instance of Promise. Await it first'],
    [{ a: new Float32Array(1) }, 'value.a is an instance of Float32Array. Send its numbers in an array'],
    [new ArrayBuffer(1), 'value is an instance of ArrayBuffer. Send Buffer.from(arrayBuffer)'],
    [{ total() {} }, 'value.total is a function. Send its result'],
    [[Symbol('a')], 'value[0] is a symbol'],
    [[Object(Symbol('a'))], 'value[0] is a symbol'],
    [{ a: { [Symbol('a')]: 1 } }, 'value.a has a symbol for a key'],
    [{ at: new Date(Number.NaN) }, 'value.at is an invalid date'],
    [
      { '\udc00': 1, '\udc01': 2 },
      'value["\\udc00"] has half a surrogate pair in its name, and no other difference',
    ],
    [
      JSON.parse('{ "a": { "__proto__": 1 } }'),
      'value.a.__proto__ has a name that a reader would not restore',
    ],
    [{ match: 'a'.match(/a/) }, 'value.match.index is a named property of an array'],
    [Object.assign([], { 1: 1, total: 2 }), 'value.total is a named property of an array'],
    [cycle, 'value.items[0].order refers to an object that holds it. Send an id'],
    [ownParent, 'value.lines[0] refers to an object that holds it'],
    [
      {
        toJSON() {
          return { self: this };
        },
      },
      'value.self refers to an object that holds it',
    ],
    [
      {
        a: {
          toJSON() {
            return JSON.stringify(this);
          },
        },
      },
      'value.a has a toJSON that threw "Maximum call stack size exceeded"',
    ],
    [[{ toJSON: () => JSON.parse('{') }], 'value[0] has a toJSON that threw'],
    [nested(MAX_VALUE_DEPTH + 1), '[0][0]... is nested deeper than the limit of 256'],
  ].map(([value, message]) => [message, () => value]),
)('what would lose data is refused: %s', (message, make) => {
  expect(() => packValue(make())).toThrow(
    expect.objectContaining({ code: 'INVALID_VALUE', message: expect.stringContaining(message) }),
  );
});

test('a few shared parts that stand for 2^60 are refused by size', () => {
  const value = Array.from({ length: 60 }).reduce((inner) => [inner, inner], 1);
  expect(() => packValue(value, 10_000)).toThrow(/at least 10001 bytes long, and the limit .* is 10000/);
});

test.each(['false', 'true'])(
  "a byte order mark is kept at any length, with msgpackr's native part off: %s",
  async (isOff) => {
    const script = `
    import { deepStrictEqual } from 'node:assert';
    import { packValue, unpackValue } from './values.ts';
    for (const length of [0, 29, 60, 61, 62, 63, 250, 253, 2000, 65_533, 70_000]) {
      const text = '\\ufeff' + 'a'.repeat(length);
      const value = { [text]: [text, '\\ufeff' + text, 'a' + text, Buffer.from(text)], last: text };
      deepStrictEqual(unpackValue(Buffer.from(packValue(value))), value);
    }`;
    const { outputFiles } = await build({
      stdin: { contents: script, resolveDir: import.meta.dirname },
      bundle: true,
      packages: 'external',
      platform: 'node',
      write: false,
    });
    const env = { ...process.env, MSGPACKR_NATIVE_ACCELERATION_DISABLED: isOff };
    expect(spawnSync(process.execPath, { input: outputFiles[0].text, env, encoding: 'utf8' })).toMatchObject({
      status: 0,
      stderr: '',
    });
  },
);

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
