/** The functions in this file format numbers for people, and return a dash for a value that is not known. */
import { parseTime } from '@metaq/common/protocol/time-text';

type MaybeNumber = number | null | undefined;

const UNKNOWN = '–';
const EXACT = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat('en', { maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat('en-GB', { timeStyle: 'medium' });
const MOMENT = new Intl.DateTimeFormat('sv', { dateStyle: 'short', timeStyle: 'medium' });

export function count(value: MaybeNumber): string {
  return typeof value === 'number' ? EXACT.format(value) : UNKNOWN;
}

export function short(value: MaybeNumber): string {
  return typeof value === 'number' ? (value < 10 ? ROUGH : SHORT).format(value) : UNKNOWN;
}

export function rate(perSecond: MaybeNumber): string {
  return typeof perSecond === 'number' ? `${short(perSecond)}/s` : UNKNOWN;
}

export function bytes(value: MaybeNumber): string {
  return scaled(value, [
    [2 ** 40, 'TiB'],
    [2 ** 30, 'GiB'],
    [2 ** 20, 'MiB'],
    [2 ** 10, 'KiB'],
    [1, 'B'],
  ]);
}

export function byteRate(perSecond: MaybeNumber): string {
  return typeof perSecond === 'number' ? `${bytes(perSecond)}/s` : UNKNOWN;
}

export function duration(ms: MaybeNumber): string {
  return scaled(ms, [
    [86_400_000, 'd'],
    [3_600_000, 'h'],
    [60_000, 'min'],
    [1000, 's'],
    [1, 'ms'],
  ]);
}

export function percent(fraction: MaybeNumber): string {
  return typeof fraction === 'number' ? `${Math.round(100 * fraction)}%` : UNKNOWN;
}

export function counted(value: number, noun: string, plural = `${noun}s`): string {
  return `${count(value)} ${value === 1 ? noun : plural}`;
}

export function clock(atMs: number): string {
  return CLOCK.format(atMs);
}

export function moment(atMs: number): string {
  return `${MOMENT.format(atMs)}.${String(atMs % 1000).padStart(3, '0')}`;
}

/** `units` must be in descending order of size, and end with the size 1. */
function scaled(value: MaybeNumber, units: [size: number, name: string][]): string {
  if (typeof value !== 'number') return UNKNOWN;
  const [size, name] = units.find(([size]) => value >= size || size === 1) as [number, string];
  return `${(value / size < 10 ? ROUGH : EXACT).format(value / size)}\u00a0${name}`;
}

/** Adds the browser's time zone to a typed time, since the broker would otherwise read it in its own zone. */
export function withZone(point: string): string {
  return parseTime(point)?.toISOString() ?? point;
}
