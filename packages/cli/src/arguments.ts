import { InvalidArgumentError } from 'commander';

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`It must be a whole number ${range}.`);
  };
}

/** Collects a repeated `name=value` option. */
export function pairs(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const equals = text.indexOf('=');
  if (equals < 1) throw new InvalidArgumentError('It must be a name, "=" and a value.');
  return { ...earlier, [text.slice(0, equals).trim()]: text.slice(equals + 1) };
}

const AGE_UNITS_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** A starting point, or an offset. */
export function point(text: string): 'earliest' | 'latest' | Date | number {
  return /^\d+$/.test(text) ? wholeNumber(0)(text) : startingPoint(text);
}

export function startingPoint(text: string): 'earliest' | 'latest' | Date {
  if (text === 'earliest' || text === 'latest') return text;
  const [, age, unit = ''] = /^(\d+(?:\.\d+)?)([smhd])$/.exec(text) ?? [];
  if (age) return new Date(Math.max(0, Date.now() - Number(age) * (AGE_UNITS_MS[unit] as number)));
  const day = /^\d{4}-\d\d-\d\d(?=$|[T ])/.exec(text)?.[0];
  // Date takes a bare day as UTC but a time as local, and turns 30 February into March.
  const time = new Date(text === day ? `${day}T00:00` : text);
  if (day && !Number.isNaN(time.getTime()) && new Date(day).toISOString().startsWith(day)) return time;
  throw new InvalidArgumentError(
    'It must be earliest, latest, or a time such as 2030-05-17T09:30 or, for a day ago, 24h.',
  );
}
