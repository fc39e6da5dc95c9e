/** Parses the starting points in a topic that people type: offsets, times and ages. */
import { wallClockMs } from '../async/index.ts';
import { parseTime } from './time-text.ts';

export type ParsedStartingPoint = 'earliest' | 'latest' | Date;

export const POINT_FORMS = 'earliest, latest, or a time such as 2030-05-17T09:30 or, for a day ago, 24h';

const AGE_UNITS_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const OFFSET = /^(\d+|\d{1,3}(,\d{3})+)$/;
const COMPACT_DATE = /^(20\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?$/;
/** A count since 1970 is taken for a time if it falls between the years 2001 and 2100. */
const EPOCH_SECONDS = { min: 1e9, max: 4.1e9 };

/** Reads an offset, which may have commas between its thousands, or one of `POINT_FORMS`. */
export function parsePoint(text: string, nowMs?: number): ParsedStartingPoint | number | undefined {
  if (!OFFSET.test(text.trim())) return parseStartingPoint(text, nowMs);
  const offset = Number(text.replaceAll(',', ''));
  return Number.isSafeInteger(offset) ? offset : undefined;
}

/** Reads one of `POINT_FORMS`. A time with no zone is local, and an age counts back from `nowMs`. */
export function parseStartingPoint(given: string, nowMs = wallClockMs()): ParsedStartingPoint | undefined {
  const text = given.trim();
  if (text === 'earliest' || text === 'latest') return text;
  const [, age, unit = ''] = /^(\d+(?:\.\d+)?)([smhd])$/.exec(text) ?? [];
  if (age) return new Date(Math.max(0, nowMs - Number(age) * (AGE_UNITS_MS[unit] as number)));
  return parseTime(text);
}

/**
 * If a number looks like a time, returns that time in a form that `parseTime` accepts. Such a number is a date like
 * 20300517, with or without a time of day, or the seconds, milliseconds or microseconds since 1970.
 */
export function timeInNumber(value: number): string | undefined {
  const [, year, month, day, ...clock] = COMPACT_DATE.exec(String(value)) ?? [];
  const [hour, minute = '00', second = '00'] = clock;
  const date = `${year}-${month}-${day}${hour === undefined ? '' : `T${hour}:${minute}:${second}`}`;
  if (parseTime(date)) return date;
  const perSecond = [1, 1e3, 1e6].find(
    (unit) => value >= EPOCH_SECONDS.min * unit && value < EPOCH_SECONDS.max * unit,
  );
  return perSecond === undefined ? undefined : new Date((value * 1000) / perSecond).toISOString();
}

/**
 * Returns a hint for an error message if the refused text is a time written as a number, and otherwise the empty
 * string.
 */
export function timeHint(text: string): string {
  const time = timeInNumber(Number(text));
  return time === undefined ? '' : ` If you mean a time, write it as ${time}.`;
}
