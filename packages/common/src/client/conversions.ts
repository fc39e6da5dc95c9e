/**
 * Converts option values that were computed or read from the environment, such as "10" for a number. Each function
 * returns a value that it cannot convert unchanged, so that the option's own check refuses it.
 */
import { isUtf8 } from 'node:buffer';
import { types } from 'node:util';

const DECIMAL = /^\s*[+-]?(\d+\.?\d*|\.\d+)\s*$/;

/** An option with one of these values counts as not given. */
export function isEmpty(value: unknown): value is undefined | null | '' {
  return value === undefined || value === null || value === '';
}

export function toNumber(value: unknown): unknown {
  return typeof value === 'bigint' || (typeof value === 'string' && DECIMAL.test(value))
    ? Number(value)
    : value;
}

export function toFlag(value: unknown): unknown {
  return value === 'true' || value === 'false' ? value === 'true' : value;
}

/** Converts a number, a boolean, UTF-8 bytes, or an object with `toJSON`, such as a date or an ObjectId, to text. */
export function toText(value: unknown): unknown {
  if (typeof value === 'bigint' || typeof value === 'boolean' || Number.isFinite(value)) return String(value);
  if (types.isUint8Array(value)) return isUtf8(value) ? Buffer.from(value).toString() : value;
  const toJSON = (value as { toJSON?: unknown } | null | undefined)?.toJSON;
  const json: unknown = typeof toJSON === 'function' ? toJSON.call(value) : undefined;
  return typeof json === 'string' ? json : value;
}

/** Does not use `instanceof`, because under jsdom both the window and Node have an `AbortSignal` class. */
export function isAbortSignal(value: unknown): value is AbortSignal {
  const { aborted, addEventListener } = Object(value);
  return typeof aborted === 'boolean' && typeof addEventListener === 'function';
}
