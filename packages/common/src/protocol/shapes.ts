/**
 * Tests for what has come off the wire or out of the registry. They stop at the first fault and allocate nothing,
 * however long a list is. Clients use no schema library: it would double the heap that each full collection walks.
 */
import { isPlainObject } from './value-kinds.ts';

export type Shape = (value: unknown) => boolean;

export const isCount: Shape = (value) => Number.isSafeInteger(value) && (value as number) >= 0;
export const isText: Shape = (value) => typeof value === 'string';
export const isFlag: Shape = (value) => typeof value === 'boolean';

export function among(...choices: unknown[]): Shape {
  return (value) => choices.includes(value);
}

/** Has the shape, and meets the condition. */
export function refined<T>(shape: Shape, condition: (value: T) => boolean): Shape {
  return (value) => shape(value) && condition(value as T);
}

export function optional(shape: Shape): Shape {
  return (value) => value === undefined || shape(value);
}

export function either(first: Shape, second: Shape): Shape {
  return (value) => first(value) || second(value);
}

export function listOf(item: Shape, maxLength = Number.POSITIVE_INFINITY): Shape {
  return (value) => Array.isArray(value) && value.length <= maxLength && value.every(item);
}

export function tupleOf(...items: Shape[]): Shape {
  return (value) =>
    Array.isArray(value) && value.length <= items.length && items.every((item, at) => item(value[at]));
}

export function tableOf(name: Shape, item: Shape): Shape {
  return (value) => isPlainObject(value) && Object.keys(value).every((key) => name(key) && item(value[key]));
}

/** Other fields may be there too. */
export function having(fields: Record<string, Shape>): Shape {
  const entries = Object.entries(fields);
  return (value) =>
    typeof value === 'object' &&
    value !== null &&
    entries.every(([name, field]) => field((value as Record<string, unknown>)[name]));
}
