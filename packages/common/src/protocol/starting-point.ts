import { wallClockMs } from '../timers/index.ts';

export type StartingPlace = 'earliest' | 'latest' | Date;

export const POINT_FORMS = 'earliest, latest, or a time such as 2030-05-17T09:30 or, for a day ago, 24h';

const AGE_UNITS_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Reads one of `POINT_FORMS`. A time with no zone is local. */
export function parseStartingPoint(text: string): StartingPlace | undefined {
  if (text === 'earliest' || text === 'latest') return text;
  const [, age, unit = ''] = /^(\d+(?:\.\d+)?)([smhd])$/.exec(text) ?? [];
  if (age) return new Date(Math.max(0, wallClockMs() - Number(age) * (AGE_UNITS_MS[unit] as number)));
  const day = /^\d{4}-\d\d-\d\d(?=$|[T ])/.exec(text)?.[0];
  // Date takes a bare day as UTC but a time as local, and turns 30 February into March.
  const time = new Date(text === day ? `${day}T00:00` : text);
  return day && !Number.isNaN(time.getTime()) && new Date(day).toISOString().startsWith(day)
    ? time
    : undefined;
}
