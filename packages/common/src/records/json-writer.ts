import { types } from 'node:util';
import { isBytes, isPlainObject } from '../protocol/value-kinds.ts';

/**
 * Says who will read the JSON. `exact` is a language that has integers of any size. `javascript` would round them, so
 * it gets a bigint as a string.
 */
export type JsonTarget = 'exact' | 'javascript';

/** Writes any message value as JSON in which every finite number is exact, and records whether a type was lost. */
export class JsonWriter {
  /** True once a value that JSON has no type for has been written, such as a date in ISO 8601 or bytes in base64. */
  isLossy = false;
  readonly #target: JsonTarget;

  constructor(target: JsonTarget) {
    this.#target = target;
  }

  write(value: unknown): string {
    return isOrdinary(value) ? JSON.stringify(value) : this.#spell(value);
  }

  #spell(value: unknown): string {
    if (typeof value === 'string' || typeof value === 'boolean' || value === null)
      return JSON.stringify(value);
    if (typeof value === 'number' && Number.isFinite(value)) return this.#spellNumber(value);
    if (Array.isArray(value)) return `[${Array.from(value, (item) => this.#spell(item)).join()}]`;
    if (isPlainObject(value)) return this.#spellObject(value);
    this.isLossy = true;
    if (typeof value === 'bigint' && this.#target === 'exact') return String(value);
    if (typeof value === 'bigint' || typeof value === 'number') return `"${value}"`;
    if (isBytes(value)) return `"${Buffer.from(value).toString('base64')}"`;
    return types.isDate(value) ? JSON.stringify(value) : 'null';
  }

  #spellNumber(value: number): string {
    if (isOrdinary(value)) return String(value);
    // JavaScript parses such a number exactly, but changes it when it writes JSON again.
    if (this.#target === 'javascript') this.isLossy = true;
    return value === 0 ? '-0.0' : value.toExponential();
  }

  #spellObject(object: Record<string, unknown>): string {
    let fields = '';
    for (const name in object) {
      const item = object[name];
      if (item === undefined) this.isLossy = true;
      else fields += `${fields && ','}${JSON.stringify(name)}:${this.#spell(item)}`;
    }
    return `{${fields}}`;
  }
}

/**
 * Tells whether `shown` is the JSON form of `exact`, even after a tool has sorted its keys or reformatted its numbers.
 */
export function isLossyFormOf(shown: unknown, exact: unknown): boolean {
  if (Array.isArray(exact)) {
    return (
      Array.isArray(shown) &&
      shown.length === exact.length &&
      exact.every((item, at) => isLossyFormOf(shown[at], item))
    );
  }
  if (isPlainObject(exact)) {
    const names = Object.keys(exact).filter((name) => exact[name] !== undefined);
    return (
      isPlainObject(shown) &&
      Object.keys(shown).length === names.length &&
      names.every((name) => Object.hasOwn(shown, name) && isLossyFormOf(shown[name], exact[name]))
    );
  }
  if (shown === exact) return true;
  if (typeof shown === 'bigint') return Number(shown) === exact;
  if (typeof shown === 'number') return typeof exact === 'bigint' && String(shown) === String(exact);
  return (
    typeof exact !== 'string' &&
    (shown === null || typeof shown === 'string') &&
    JSON.stringify(shown) === new JsonWriter('javascript').write(exact)
  );
}

/**
 * Tells whether JSON.stringify is exact for the value. It drops the sign of -0, and writes a large double as another
 * integer.
 */
function isOrdinary(value: unknown): boolean {
  if (typeof value === 'number') return Math.abs(value) <= Number.MAX_SAFE_INTEGER && !Object.is(value, -0);
  if (Array.isArray(value)) return value.every(isOrdinary);
  if (!isPlainObject(value)) return typeof value === 'string' || typeof value === 'boolean' || value === null;
  for (const name in value) if (!isOrdinary(value[name])) return false;
  return true;
}
