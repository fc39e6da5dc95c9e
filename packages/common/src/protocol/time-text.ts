/** This file imports nothing, so that the dashboard can parse a time in the browser by the same rules. */
const DAY_AND_TIME = /^(\d{4}-\d\d-\d\d)(?:(?:T|\s+)(\d\d?):(\d\d.*))?$/;

/** Reads a day, with or without a time of day. It is local unless it has a zone. */
export function parseTime(text: string): Date | undefined {
  const [, day, hour = '0', rest = '00'] = DAY_AND_TIME.exec(text.trim()) ?? [];
  if (day === undefined) return undefined;
  // Every engine reads ISO 8601. Endings such as " PM" and " UTC" are understood only after a space.
  const separator = /^[\d:.]+(Z|[+-][\d:]+)?$/i.test(rest) ? 'T' : ' ';
  const time = new Date(`${day}${separator}${hour.padStart(2, '0')}:${rest}`);
  // Date would turn 30 February into March.
  return !Number.isNaN(time.getTime()) && new Date(day).toJSON()?.startsWith(day) ? time : undefined;
}
