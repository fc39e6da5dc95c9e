import { POINT_FORMS, parsePoint, parseStartingPoint, timeHint } from '@metaq/common/protocol';
import { InvalidArgumentError } from 'commander';

export const POINT_HELP = 'an offset, a time, an age such as 24h, earliest or latest';

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`It must be a whole number ${range}.`);
  };
}

export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/** Collects a repeated `name=value` option. */
export function pairs(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const equals = text.indexOf('=');
  if (equals < 1) throw new InvalidArgumentError('It must be a name, "=" and a value.');
  return { ...earlier, [text.slice(0, equals).trim()]: text.slice(equals + 1) };
}

/** Parses an offset, a time, an age, `earliest` or `latest`. */
export function point(text: string): 'earliest' | 'latest' | Date | number {
  const parsed = parsePoint(text);
  if (parsed !== undefined) return parsed;
  throw new InvalidArgumentError(`It must be an offset, or ${POINT_FORMS}.`);
}

export function startingPoint(text: string): 'earliest' | 'latest' | Date {
  const start = parseStartingPoint(text);
  if (start) return start;
  throw new InvalidArgumentError(`It must be ${POINT_FORMS}.${timeHint(text)}`);
}
