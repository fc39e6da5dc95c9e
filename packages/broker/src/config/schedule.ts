import { MetaqError, messageOf, quote } from '@metaq/common/protocol';
import { Cron } from 'croner';
import { refuse } from './values.ts';

const EVERY_MINUTE = '0 * * * * ?';

/** Returns when retention next runs after `nowMs`, by local time, or undefined if the cron line's last year is over. */
export function nextRetentionRun(deleteWhen: string | undefined, nowMs: number): number | undefined {
  return scheduleOf(deleteWhen ?? EVERY_MINUTE)
    .nextRun(new Date(nowMs))
    ?.getTime();
}

/** Reads a `deleteWhen` setting. */
export function cronLine(text: string): string {
  const fields = text.split(/\s+/);
  const line = fields.join(' ');
  if (fields.length < 6 || fields.length > 7 || !/^[\w ,*?/#-]+$/.test(line)) {
    refuse('a Quartz cron line, which starts with the seconds, such as "0 0 6,18 * * ?"', text);
  }
  // Quartz refuses a line that sets both day fields, whereas croner would run on the days of both.
  if (![fields[3], fields[5]].some((days) => days === '?' || days === '*')) {
    refuse('a cron line with "?" for either the day of the month or the day of the week', text);
  }
  let firstRunMs: number | undefined;
  try {
    firstRunMs = nextRetentionRun(line, 0);
  } catch (error) {
    const fault = messageOf(error).replace(/^CronPattern: |\.$/g, '');
    throw new MetaqError('INVALID_CONFIG', `${quote(text)} is not a cron line that can be read: ${fault}.`);
  }
  return firstRunMs === undefined ? refuse('a cron line whose date exists', text) : line;
}

/** Spells out the two Quartz forms that croner lacks: hours that pass midnight, and a bare L for Saturday. */
function scheduleOf(line: string): Cron {
  const [second, minute, hour = '', day, month, weekday = '', ...year] = line.split(' ');
  const hours = hour.replace(/\b(\d+)-(\d+)(?=,|$)/g, (range, from, to) =>
    Number(from) > Number(to) ? `${from}-23,0-${to}` : range,
  );
  const pattern = [second, minute, hours, day, month, weekday.replace(/^L$/i, 'SAT'), ...year].join(' ');
  return new Cron(pattern, { mode: '6-or-7-parts', alternativeWeekdays: true, sloppyRanges: true });
}
