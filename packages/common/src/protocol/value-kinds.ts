import { types } from 'node:util';

/**
 * Tells whether `value` is an object literal or has no prototype. An object from another realm, as under Jest, counts.
 */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  if (prototype === Object.prototype || prototype === null) return true;
  return Object.getPrototypeOf(prototype) === null && prototype.constructor?.name === 'Object';
}

/** Under jsdom a Buffer fails `instanceof Uint8Array`. The test that catches it is slow, so it comes last. */
export function isBytes(value: unknown): value is Uint8Array {
  return value instanceof Uint8Array || (ArrayBuffer.isView(value) && types.isUint8Array(value));
}

/** Says what `value` is without showing it: "a number", "an instance of Set". */
export function describeKind(value: unknown): string {
  if (value === null || value === undefined) return String(value);
  if (typeof value !== 'object') return `a ${typeof value}`;
  if (isPlainObject(value)) return 'an object';
  const name = Object.getPrototypeOf(value).constructor?.name;
  return name && name !== 'Object' ? `an instance of ${name}` : 'an object with a prototype of its own';
}
