/** Makes requests from the tables of Kafka's APIs, so that an API is fuzzed as soon as it is advertised. */
import { ZERO_UUID } from '../../packages/broker/src/protocols/kafka/codec/index.ts';
import type { Random } from '../support/random.ts';
import { bytesOf } from './mutate.ts';

/** A field whose name matches gets one of these values, so that most requests get past the first checks. */
const USUAL: [RegExp, unknown[]][] = [
  [/^transactionalId$|^instanceId$/, [null, null, null, 'i']],
  [/^groupId$|^groups|^keys?$/, ['g', 'h']],
  [/^protocolType$/, ['consumer']],
  [/^protocols?(\.name)?$/, ['range']],
  [/configs\.name$/, ['retention.ms', 'retention.bytes', 'cleanup.policy', 'min.insync.replicas']],
  [/^value$/, ['3600000', '-1', 'delete', '1']],
  [/^sessionTimeoutMs$/, [10_000]],
  [/^(resourceT|t)ype$/, [2, 2, 4]],
  [/^acks$/, [-1, 1, 0]],
  [/^replicationFactor$|^partitionCount$/, [-1, 1]],
  [/^count$/, [2, 3, 4]],
  [/[bB]ytes$/, [1, 100_000]],
  [/^mechanism$/, ['PLAIN']],
];
const ODD_NUMBERS = [
  -1,
  -2,
  -3,
  2,
  127,
  -128,
  10_001,
  2 ** 15,
  2 ** 31 - 1,
  -(2 ** 31),
  2 ** 53,
  2 ** 63,
  -(2 ** 63),
];
const ODD_TEXTS = [
  '',
  '.',
  '..',
  '/',
  '*',
  '__proto__',
  '\0',
  '\x1b[2J',
  '😀',
  'x'.repeat(249),
  '€'.repeat(10_000),
];
const LEARNED = /^(memberId|generation|topicId)$/;

export class RequestSamples {
  readonly #random: Random;
  readonly #records: Buffer;
  /** Holds ids that the broker has given out lately, by the name of their field. */
  readonly #learned = new Map<string, unknown[]>();
  #oddness = 0;
  #mayRepeat = false;

  constructor(random: Random, records: Buffer) {
    this.#random = random;
    this.#records = records;
  }

  request(table) {
    this.#oddness = this.#random.pick([0, 0, 0.05, 0.15, 0.4]);
    this.#mayRepeat = this.#random.chance(0.01);
    return this.#struct(table, '');
  }

  learn(response) {
    for (const [name, value] of Object.entries(response)) {
      if (value?.constructor === Object || Array.isArray(value)) this.learn(value);
      else if (LEARNED.test(name) && ![ZERO_UUID, '', -1].includes(value))
        this.#learned.set(name, [value, ...(this.#learned.get(name) ?? [])].slice(0, 2));
    }
  }

  #struct(table, parent: string) {
    return Object.fromEntries(
      Object.entries(table).map(([name, field]) => [name, this.#value(field, name, parent)]),
    );
  }

  #value({ spec: { type, nullableSince, defaultValue } }, name: string, parent: string) {
    const random = this.#random;
    const isOdd = random.chance(this.#oddness);
    if (isOdd && nullableSince < Infinity && random.chance(0.3)) return null;
    if (type.kind === 'struct') return this.#struct(type.table, name);
    if (type.kind === 'array') return this.#list(() => this.#value(type.item, name, parent), isOdd);
    if (type.kind === 'boolean') return random.chance(0.3);
    if (type.kind === 'records' && !isOdd) return this.#records;
    if (type.kind === 'bytes' || type.kind === 'records') return bytesOf(random, random.int(0, 70));
    if (type.kind === 'uuid' && isOdd) return bytesOf(random, 16).toString('base64url');
    if (isOdd) return random.pick<unknown>(type.kind === 'string' ? ODD_TEXTS : ODD_NUMBERS);

    const [, usual = this.#learned.get(name)] =
      USUAL.find(([names]) => names.test(name) || names.test(`${parent}.${name}`)) ?? [];
    const fitting = usual?.filter((value) => (typeof value === 'number') === type.kind.startsWith('int'));
    if (fitting?.length && (!LEARNED.test(name) || random.chance(0.7))) return random.pick(fitting);
    if (type.kind === 'string' && !LEARNED.test(name)) return random.pick(['t', 't', 'u', 'v']);
    return type.kind.startsWith('int') && random.chance(0.2) ? 1 : defaultValue;
  }

  /** One list of a request may be long, to find a reply or a wait that grows faster than its request. */
  #list(item: () => unknown, isOdd: boolean) {
    const random = this.#random;
    if (!this.#mayRepeat || random.chance(0.5))
      return Array.from({ length: isOdd ? random.int(0, 4) : 1 }, item);
    this.#mayRepeat = false;
    this.#oddness = 0;
    return Array(random.pick([1000, 20_000])).fill(item());
  }
}
