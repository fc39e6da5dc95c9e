/** Small seeded changes to bytes, to structures and to text, which lean to the values that parsers get wrong. */
import type { Random } from '../support/random.ts';

const EDGES = [0, 1, 8, 9, 58, 59, 0x7f, 0x80, 0xff, 0xffff, 0x10000, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1];
const NUMBERS = [...EDGES, -1, 0.5, 10_001, 2 ** 48, 2 ** 53 - 1, 2 ** 53, 1e300, Infinity, -Infinity, NaN];
const TEXTS = ['', '.', '..', '/', '*', '__proto__', 'constructor', '\0', '\x1b[2J', '😀', 'x'.repeat(300)];
const ODDITIES = [null, undefined, true, false, [], {}, [[]], 2n ** 63n, new Date(0), Buffer.from('abc')];
/** The starts of msgpack's containers and of msgpackr's own extensions. */
const MARKERS = ['c1', 'dcffff', 'ddffffffff', 'deffff', 'dbffffffff', 'd47240', 'd46500', 'd47300', 'd662'];
const SYNTAX = [
  ...'[]{}=:;#*,"\'\\\n\r -',
  '\\ud800',
  '1e999',
  '9'.repeat(30),
  '[topic=',
  '\uFEFF',
  ...TEXTS,
];

export function bytesOf(random: Random, length: number) {
  return Buffer.from(Array.from({ length }, () => random.int(0, 255)));
}

/** A changed copy. With `inPlace` nothing moves, as on a disk, though the end may be cut or added to. */
export function mutateBytes(random: Random, original: Buffer, { inPlace = false } = {}) {
  let bytes = Buffer.from(original);
  do {
    // Headers are short, and that is where most lengths are.
    const at = random.int(0, Math.max(0, Math.min(bytes.length, random.pick([64, 1024, Infinity])) - 1));
    const span = random.int(1, random.pick([4, 64, 512]));
    const from = random.int(0, bytes.length);
    const put = (part: Buffer, replaced = part.length) =>
      Buffer.concat([bytes.subarray(0, at), part, bytes.subarray(at + replaced)]);
    const number = (width: number) => {
      const part = Buffer.alloc(8);
      if (width === 8) part.writeDoubleLE(random.pick(NUMBERS));
      else part.writeUInt32LE(random.pick(EDGES));
      return part.subarray(0, width);
    };
    const overwrites = [
      () => put(Buffer.of(bytes[at] ^ (1 << random.int(0, 7)))),
      () => put(Buffer.of(bytes[at] + random.pick([-1, 1]))),
      () => put(number(random.pick([1, 2, 4, 8]))),
      () => put(bytesOf(random, span)),
      () => put(Buffer.alloc(span, random.pick([0, 0xff]))),
      () => put(Buffer.from(random.pick(MARKERS), 'hex')),
      () => put(bytes.subarray(from, from + span)),
      () => bytes.subarray(0, at),
      () => Buffer.concat([bytes, bytes.subarray(from, from + span)]),
    ];
    const moves = [() => put(Buffer.alloc(0), span), () => put(bytes.subarray(from, from + span), 0)];
    bytes = random.pick(inPlace ? overwrites : [...overwrites, ...moves])();
  } while (random.chance(0.3));
  return bytes;
}

/** A copy in which one part is replaced, left out or repeated. */
export function mutateValue(random: Random, value: unknown): unknown {
  const isList = Array.isArray(value);
  const entries = isList || value?.constructor === Object ? Object.entries(value) : [];
  if (entries.length === 0 || random.chance(0.08)) return replacement(random, value);
  const at = random.int(0, entries.length - 1);
  const [name, part] = entries[at];
  const roll = random.next();
  if (roll < 0.08) entries.splice(at, 1);
  else if (roll < 0.16) entries.push([random.pick(TEXTS), part]);
  else entries[at] = [name, mutateValue(random, part)];
  return isList ? entries.map(([, each]) => each) : Object.fromEntries(entries);
}

export function mutateText(random: Random, original: string) {
  let text = original;
  do {
    const at = random.int(0, text.length);
    const from = random.int(0, text.length);
    const part = random.pick([
      '',
      random.pick(SYNTAX),
      random.pick(SYNTAX).repeat(random.pick([2, 300, 3000])),
      String(random.pick(NUMBERS)),
      text.slice(from, from + random.int(1, 40)),
    ]);
    text = text.slice(0, at) + part + text.slice(at + random.pick([0, 0, 1, 3, 20]));
  } while (random.chance(0.3));
  return text;
}

/** JSON that is changed as text, or as a structure. */
export function mutateJson(random: Random, value: unknown) {
  if (random.chance(0.4)) return mutateText(random, JSON.stringify(value));
  const changed = mutateValue(random, value);
  return JSON.stringify(changed, (_, part) => (typeof part === 'bigint' ? Number(part) : part)) ?? '';
}

function replacement(random: Random, value: unknown) {
  if (typeof value === 'number' && random.chance(0.7)) return random.pick([...NUMBERS, value + 1, value - 1]);
  if (typeof value === 'string' && random.chance(0.7)) return random.pick(TEXTS);
  if (random.chance(0.1)) return Array.from({ length: 300 }).reduce((inner) => [inner], value);
  return random.pick(random.pick<unknown[]>([NUMBERS, TEXTS, ODDITIES]));
}
