/** Finds whatever msgpackr would change or drop in a value, before it is packed. */
import { MetaqError } from './errors.ts';
import { quote } from './names.ts';
import { describeKind, isPlainObject } from './value-kinds.ts';

export const MAX_VALUE_DEPTH = 256;

/** Without its native part, msgpackr reads longer strings with a TextDecoder, which drops a leading mark. */
const BYTE_ORDER_MARK = 0xfeff;
const MAX_MARKED_BYTES = 64;

const SHOWN_STEPS = 12;
const HALF_A_PAIR = 'holds half a surrogate pair, which UTF-8 cannot carry';

/** What is wrong, and the way to it, which is filled in from the inside out only when something is. */
interface Fault {
  problem: string;
  steps: { holder: object; step: string | number }[];
}

/** Throws unless `value` would come back equal. Its negative zeros are the caller's to look after. */
export function checkValue(value: unknown, maxBytes: number): { hasNegativeZero: boolean } {
  const walk = new Walk(maxBytes);
  const fault = value === undefined ? faulty('is undefined') : walk.visit(value, 0);
  if (fault) throw refusal(fault);
  return walk;
}

export function checkStringValue(value: string): void {
  if (!value.isWellFormed()) throw refusal(faulty(HALF_A_PAIR));
}

class Walk {
  hasNegativeZero = false;
  readonly #maxBytes: number;
  /** No more than the packed size so far. It bounds the walk where a few shared parts stand for very many. */
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  visit(value: unknown, depth: number): Fault | undefined {
    this.#count(1);
    if (typeof value === 'string') return this.#visitText(value);
    if (typeof value === 'object') return value === null ? undefined : this.#visitObject(value, depth);
    if (typeof value === 'function' || typeof value === 'symbol') return notPlain(value);
    if (Object.is(value, -0)) this.hasNegativeZero = true;
    return undefined;
  }

  #visitText(text: string): Fault | undefined {
    this.#count(text.length);
    if (!text.isWellFormed()) return faulty(HALF_A_PAIR);
    const isMarked = text.length > 0 && text.charCodeAt(0) === BYTE_ORDER_MARK;
    if (!isMarked || Buffer.byteLength(text) <= MAX_MARKED_BYTES) return undefined;
    return faulty('starts with a byte order mark (U+FEFF), which a reader may drop');
  }

  #visitObject(value: object, depth: number): Fault | undefined {
    if (depth === MAX_VALUE_DEPTH) return faulty(`is nested deeper than the limit of ${MAX_VALUE_DEPTH}`);
    if (Array.isArray(value)) return this.#visitItems(value, depth + 1);
    if (isPlainObject(value)) return this.#visitProperties(value, depth + 1);
    if (value instanceof Uint8Array) return this.#count(value.length);
    if (Object.getPrototypeOf(value) !== Date.prototype) return notPlain(value);
    return Number.isNaN((value as Date).getTime()) ? faulty('is an invalid date') : undefined;
  }

  #visitItems(items: unknown[], depth: number): Fault | undefined {
    // Only the prototype of a plain array, of whatever realm, is an array itself.
    if (!Array.isArray(Object.getPrototypeOf(items))) return notPlain(items);
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const isHole = item === undefined && !(index in items);
      const fault = isHole ? faulty('is a hole in a sparse array') : this.visit(item, depth);
      if (fault) return within(fault, items, index);
    }
    if (Object.values(items).length === items.length) return undefined;
    return within(faulty('is a named property of an array'), items, Object.keys(items)[items.length] ?? '');
  }

  #visitProperties(object: Record<string, unknown>, depth: number): Fault | undefined {
    for (const name in object) {
      const fault =
        name === '__proto__'
          ? faulty('has a name that a reader would not restore')
          : (this.#visitText(name) ?? this.visit(object[name], depth));
      if (fault) return within(fault, object, name);
    }
    for (const symbol of Object.getOwnPropertySymbols(object)) {
      if (Object.prototype.propertyIsEnumerable.call(object, symbol)) return faulty('has a symbol for a key');
    }
    return undefined;
  }

  #count(bytes: number): undefined {
    this.#bytes += bytes;
    if (this.#bytes <= this.#maxBytes) return;
    throw new MetaqError(
      'MESSAGE_TOO_LARGE',
      `The message is at least ${this.#bytes} bytes long, and the limit (maxMessageSize) is ${this.#maxBytes}.`,
      { outcome: 'not-written' },
    );
  }
}

function faulty(problem: string): Fault {
  return { problem, steps: [] };
}

function notPlain(value: unknown): Fault {
  const plain = 'objects, arrays, strings, numbers, booleans, null, dates, bigints and Buffers';
  return faulty(`is ${describeKind(value)}, and a value may hold only plain ${plain}`);
}

function within(fault: Fault, holder: object, step: string | number): Fault {
  fault.steps.unshift({ holder, step });
  return fault;
}

function refusal({ problem, steps }: Fault): MetaqError {
  // A cycle shows as nesting without end.
  const repeat = steps.findIndex(
    ({ holder }, at) => steps.findIndex((other) => other.holder === holder) < at,
  );
  const way = repeat < 0 ? steps : steps.slice(0, repeat);
  const shown = way.slice(0, SHOWN_STEPS).map(({ step }) => spell(step));
  const path = `value${shown.join('')}${way.length > SHOWN_STEPS ? '...' : ''}`;
  const text = `The message cannot be sent: ${path} ${repeat < 0 ? problem : 'refers to an object that holds it'}.`;
  return new MetaqError('INVALID_VALUE', text, { outcome: 'not-written' });
}

function spell(step: string | number): string {
  if (typeof step === 'number') return `[${step}]`;
  return /^[A-Za-z_$][\w$]{0,99}$/.test(step) ? `.${step}` : `[${quote(step.slice(0, 100))}]`;
}
