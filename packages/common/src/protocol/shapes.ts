/**
 * The validator for structured data that comes from the network or from ZooKeeper. A shape is a function that tests a
 * value. It stops at the first mismatch and builds no copy, however long a list is. No schema library is used, because
 * one would double the heap that each full garbage collection of a client walks.
 */
import { isPlainObject } from './value-kinds.ts';

/** Tests whether a value is a valid `T`. The property `type` exists only for the compiler. */
export type Shape<T = unknown> = ((value: unknown) => boolean) & { readonly type?: [T] };
export type TypeOf<S> = S extends Shape<infer T> ? T : never;

export type FieldShapes = Record<string, Shape>;
export type ObjectOf<Fields> = {
  [Name in keyof Fields as undefined extends TypeOf<Fields[Name]> ? never : Name]: TypeOf<Fields[Name]>;
} & {
  [Name in keyof Fields as undefined extends TypeOf<Fields[Name]> ? Name : never]?: TypeOf<Fields[Name]>;
};

export const isCount: Shape<number> = (value) => Number.isSafeInteger(value) && (value as number) >= 0;
export const isNumber: Shape<number> = (value) => Number.isFinite(value);
export const isText: Shape<string> = (value) => typeof value === 'string';
export const isFlag: Shape<boolean> = (value) => typeof value === 'boolean';

export function among<const T extends unknown[]>(...choices: T): Shape<T[number]> {
  return (value) => choices.includes(value);
}

/** Accepts a value that has the shape and also meets the condition. */
export function refined<T>(shape: Shape<T>, condition: (value: T) => boolean): Shape<T> {
  return (value) => shape(value) && condition(value as T);
}

export function optional<T>(shape: Shape<T>): Shape<T | undefined> {
  return (value) => value === undefined || shape(value);
}

export function either<A, B>(first: Shape<A>, second: Shape<B>): Shape<A | B> {
  return (value) => first(value) || second(value);
}

export function listOf<T>(item: Shape<T>, maxLength = Number.POSITIVE_INFINITY): Shape<T[]> {
  return (value) => Array.isArray(value) && value.length <= maxLength && value.every(item);
}

export function tupleOf<T extends unknown[]>(...items: { [At in keyof T]: Shape<T[At]> }): Shape<T> {
  return (value) =>
    Array.isArray(value) && value.length <= items.length && items.every((item, at) => item(value[at]));
}

export function tableOf<T>(name: Shape<string>, item: Shape<T>): Shape<Record<string, T>> {
  return (value) => isPlainObject(value) && Object.keys(value).every((key) => name(key) && item(value[key]));
}

/**
 * Accepts an object with these fields. Any other field, as a later version may send, is kept by default. With `drop`
 * it is deleted from the tested object, and with `refuse` it fails the test.
 */
export function having<Fields extends FieldShapes>(
  fields: Fields,
  others: 'keep' | 'drop' | 'refuse' = 'keep',
): Shape<ObjectOf<Fields>> {
  return (value) => {
    if (!isPlainObject(value) || wrongFieldOf(fields, value) !== undefined) return false;
    if (others === 'keep') return true;
    for (const name in value) {
      if (Object.hasOwn(fields, name)) continue;
      if (others === 'refuse') return false;
      delete value[name];
    }
    return true;
  };
}

/** Returns the name of the first field that is missing from `object` or has the wrong shape. */
export function wrongFieldOf(fields: FieldShapes, object: Record<string, unknown>): string | undefined {
  for (const name in fields) if (!fields[name]?.(object[name])) return name;
  return undefined;
}
