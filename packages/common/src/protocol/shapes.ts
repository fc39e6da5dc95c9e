/** Tests for what has come off the wire. They stop at the first fault and allocate nothing, however long a list is. */
export type Shape = (value: unknown) => boolean;

export const isCount: Shape = (value) => Number.isSafeInteger(value) && (value as number) >= 0;
export const isText: Shape = (value) => typeof value === 'string';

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

/** Other fields may be there too. */
export function having(fields: Record<string, Shape>): Shape {
  const entries = Object.entries(fields);
  return (value) =>
    value instanceof Object &&
    entries.every(([name, field]) => field((value as Record<string, unknown>)[name]));
}
