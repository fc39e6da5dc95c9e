/** Turns a user's value into the plain data that msgpackr packs unchanged, or refuses it if that would lose data. */
import { types } from 'node:util';
import { MetaqError, messageOf } from '../protocol/errors.ts';
import { quote } from '../protocol/names.ts';
import { isBytes, isPlainObject } from '../protocol/value-kinds.ts';
import { whyNotFields } from './instances.ts';

export const MAX_VALUE_DEPTH = 256;

const SHOWN_STEPS = 12;
/** msgpackr knows a date by the class that it finds when it loads, which a test runner may replace later. */
export const PackedDate: DateConstructor = Date;

export interface PlainValue {
  /** The result shares every part of the given value that was plain already. */
  plain: unknown;
  /** msgpackr writes -0 as 0, so the caller has to handle a value that contains one. */
  hasNegativeZero: boolean;
}

/** Accepts what `JSON.stringify` would, but keeps dates, bigints, bytes and `undefined` as they are. */
export function toPlainValue(value: unknown, maxBytes: number): PlainValue {
  const converter = new PlainValueConverter(maxBytes);
  converter.plain = converter.visit(value, '', 0);
  if (converter.plain === undefined) converter.refuse('is undefined', 'Send null for an empty value');
  if (converter.fault) throw refusal(converter.fault);
  return converter;
}

type Step = string | number;

/**
 * Says why a value cannot be sent. The path to the bad part is filled in as the recursion unwinds, so a good value pays
 * nothing.
 */
interface Fault {
  problem: string;
  remedy: string;
  cause: unknown;
  steps: { holder: object; step: Step }[];
}

interface WithToJson {
  toJSON?: unknown;
}

/**
 * Converts one value to plain data in one pass. Each visit returns the plain form of its part, or `undefined` after a
 * `fault`.
 */
class PlainValueConverter implements PlainValue {
  plain: unknown;
  hasNegativeZero = false;
  fault: Fault | undefined;
  readonly #maxBytes: number;
  /**
   * This is a lower bound of the packed size so far. It ends the walk early if a few shared objects expand to a huge
   * value.
   */
  #bytes = 0;
  /** Holds the objects whose property names have been compared, so that many malformed names cost one comparison. */
  #compared: Set<object> | undefined;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  visit(value: unknown, step: Step, depth: number): unknown {
    if (typeof value !== 'object' || value === null) return this.#visitPrimitive(value);
    this.#count(1);
    if (depth === MAX_VALUE_DEPTH)
      return this.refuse(`is nested deeper than the limit of ${MAX_VALUE_DEPTH}`, 'Flatten it');
    if (typeof (value as WithToJson).toJSON !== 'function' || isDateOrBytes(value))
      return this.#visitObject(value, value, depth + 1);
    let json: unknown;
    try {
      json = (value as { toJSON(key: string): unknown }).toJSON(String(step));
    } catch (cause) {
      return this.refuse(`has a toJSON that threw ${quote(messageOf(cause))}`, 'Mend that method', cause);
    }
    // As in JSON.stringify, the result is not asked for a toJSON of its own.
    return typeof json !== 'object' || json === null
      ? this.#visitPrimitive(json)
      : this.#visitObject(json, value, depth + 1);
  }

  /** The first fault is the one that is reported. */
  refuse(problem: string, remedy: string, cause?: unknown): undefined {
    this.fault ??= { problem, remedy, cause, steps: [] };
  }

  #visitPrimitive(value: unknown): unknown {
    this.#count(typeof value === 'string' ? 1 + value.length : 1);
    if (typeof value === 'function') return this.refuse('is a function', 'Send its result, or leave it out');
    if (typeof value === 'symbol') return this.refuse('is a symbol', 'Send its description');
    if (Object.is(value, -0)) this.hasNegativeZero = true;
    return value;
  }

  /** `holder` is the object as it stands in the value: `object` itself, or the one whose `toJSON` gave it. */
  #visitObject(object: object, holder: object, depth: number): unknown {
    if (Array.isArray(object)) return this.#visitItems(object, holder, depth);
    if (isPlainObject(object)) return this.#visitProperties(object, holder, depth);
    if (isBytes(object)) {
      this.#count(object.length);
      return object instanceof Uint8Array ? object : Uint8Array.from(object);
    }
    if (isDate(object)) {
      const timeMs = object.getTime();
      if (Number.isNaN(timeMs)) return this.refuse('is an invalid date', 'Send null for no date');
      return object instanceof PackedDate ? object : new PackedDate(timeMs);
    }
    if (types.isBoxedPrimitive(object)) return this.#visitPrimitive(object.valueOf());
    const loss = whyNotFields(object);
    return loss
      ? this.refuse(loss.problem, loss.remedy)
      : this.#visitProperties(fieldsOf(object), holder, depth);
  }

  #visitItems(items: unknown[], holder: object, depth: number): unknown {
    let plain = items;
    let holes = 0;
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      const plainItem = this.visit(item, index, depth);
      if (plainItem === undefined && this.fault) return this.#within(holder, index);
      if (item === undefined && !(index in items)) holes++;
      if (Object.is(plainItem, item)) continue;
      if (plain === items) plain = Array.from(items);
      plain[index] = plainItem;
    }
    const count = items.length - holes;
    if (Object.values(items).length === count) return plain;
    const name = Object.keys(items).find((key, at) => at >= count && key !== 'toJSON');
    if (name === undefined) return plain;
    this.refuse('is a named property of an array', 'Send [...array], with such properties beside it');
    return this.#within(holder, name);
  }

  #visitProperties(object: Record<string, unknown>, holder: object, depth: number): unknown {
    let plain = object;
    for (const name in object) {
      this.#count(name.length);
      const item = object[name];
      // A `toJSON` method has been called already, and returned an object that still has it.
      const isToJson = typeof item === 'function' && name === 'toJSON';
      const plainItem = isToJson ? undefined : this.visit(item, name, depth);
      if (name === '__proto__' || !name.isWellFormed()) this.#checkName(object, name);
      if (this.fault) return this.#within(holder, name);
      if (Object.is(plainItem, item)) continue;
      if (plain === object) plain = { ...object };
      if (isToJson) delete plain.toJSON;
      else plain[name] = plainItem;
    }
    for (const symbol of Object.getOwnPropertySymbols(object)) {
      if (Object.prototype.propertyIsEnumerable.call(object, symbol))
        return this.refuse(
          'has a symbol for a key',
          'Use a string, or Object.fromEntries(Object.entries(object))',
        );
    }
    return plain;
  }

  #checkName(object: object, name: string): void {
    if (name === '__proto__') {
      this.refuse('has a name that a reader would not restore', 'Send Object.entries(object), or JSON text');
    } else if (!this.#hasDistinctNames(object)) {
      this.refuse(
        'has half a surrogate pair in its name, and no other difference from another name',
        'Rename it',
      );
    }
  }

  #hasDistinctNames(object: object): boolean {
    this.#compared ??= new Set();
    if (this.#compared.has(object)) return true;
    this.#compared.add(object);
    const names = Object.keys(object);
    return new Set(names.map((name) => name.toWellFormed())).size === names.length;
  }

  #within(holder: object, step: Step): undefined {
    this.fault?.steps.unshift({ holder, step });
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes <= this.#maxBytes) return;
    throw new MetaqError(
      'MESSAGE_TOO_LARGE',
      `The message is at least ${this.#bytes} bytes long, and the limit (maxMessageSize) is ${this.#maxBytes}.`,
      { outcome: 'not-written' },
    );
  }
}

function isDate(object: object): object is Date {
  return object instanceof PackedDate || types.isDate(object);
}

/** Both have a `toJSON`, and both can be sent as they are. */
function isDateOrBytes(object: object): boolean {
  return isBytes(object) || isDate(object);
}

/** Collects the enumerable fields of a class instance, inherited ones too. A field that holds a function is left out. */
function fieldsOf(instance: object): Record<string, unknown> {
  const fields: [string, unknown][] = [];
  for (const name in instance) {
    const item = (instance as Record<string, unknown>)[name];
    if (typeof item !== 'function') fields.push([name, item]);
  }
  return Object.fromEntries(fields);
}

function refusal({ problem, remedy, cause, steps }: Fault): MetaqError {
  // A cycle shows as nesting without end.
  const repeat = steps.findIndex(
    ({ holder }, at) => steps.findIndex((other) => other.holder === holder) < at,
  );
  const way = repeat < 0 ? steps : steps.slice(0, repeat);
  const shown = way.slice(0, SHOWN_STEPS).map(({ step }) => spell(step));
  const path = `value${shown.join('')}${way.length > SHOWN_STEPS ? '...' : ''}`;
  const fault =
    repeat < 0 ? `${problem}. ${remedy}` : 'refers to an object that holds it. Send an id in its place';
  return new MetaqError('INVALID_VALUE', `The message cannot be sent: ${path} ${fault}.`, {
    outcome: 'not-written',
    cause,
  });
}

function spell(step: Step): string {
  if (typeof step === 'number') return `[${step}]`;
  return /^[A-Za-z_$][\w$]{0,99}$/.test(step) ? `.${step}` : `[${quote(step.slice(0, 100))}]`;
}
