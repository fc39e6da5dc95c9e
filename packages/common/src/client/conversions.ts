/**
 * What an option means when it was computed, or read from the environment. Each function gives back as it is
 * whatever it cannot convert, for the option's own check to refuse.
 */
import { isUtf8 } from 'node:buffer';
import { types } from 'node:util';

const DECIMAL = /^\s*[+-]?(\d+\.?\d*|\.\d+)\s*$/;

/** An option with one of these values is not given. */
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

/** The one obvious text of a number, a flag, UTF-8 bytes, or an object such as a date or an ObjectId. */
export function toText(value: unknown): unknown {
  if (typeof value === 'bigint' || typeof value === 'boolean' || Number.isFinite(value)) return String(value);
  if (types.isUint8Array(value)) return isUtf8(value) ? Buffer.from(value).toString() : value;
  const toJSON = (value as { toJSON?: unknown } | null | undefined)?.toJSON;
  const json: unknown = typeof toJSON === 'function' ? toJSON.call(value) : undefined;
  return typeof json === 'string' ? json : value;
}

/** Under jsdom there are two classes of them: the window's, and Node's own. */
export function isAbortSignal(value: unknown): value is AbortSignal {
  const { aborted, addEventListener } = Object(value);
  return typeof aborted === 'boolean' && typeof addEventListener === 'function';
}
