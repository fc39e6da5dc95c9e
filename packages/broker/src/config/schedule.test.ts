import { expect, test } from 'vitest';
import { cronLine, nextRetentionRun } from './schedule.ts';

// Without a zone, both Date and the schedule take these as local time.
const FRIDAY_NOON = Date.parse('2027-01-01T12:00:07');

test.each([
  [undefined, '2027-01-01T12:01:00'],
  ['0 0 6,18 * * ?', '2027-01-01T18:00:00'],
  ['0 0/5 * * * ?', '2027-01-01T12:05:00'],
  ['0 15 3 ? * 1', '2027-01-03T03:15:00'],
  ['0 15 3 ? * 7', '2027-01-02T03:15:00'],
  ['0 15 3 ? * L', '2027-01-02T03:15:00'],
  ['0 15 3 ? * 6L', '2027-01-29T03:15:00'],
  ['0 15 3 ? * 6#3', '2027-01-15T03:15:00'],
  ['0 15 3 ? * mon-fri', '2027-01-04T03:15:00'],
  ['0 15 3 L * ?', '2027-01-31T03:15:00'],
  ['0 0 22-2 * * ?', '2027-01-01T22:00:00'],
  ['0 0 22-2 2 * ?', '2027-01-02T00:00:00'],
  ['0 0 1 * * ? 2030', '2030-01-01T01:00:00'],
])('the cron line %s next runs at %s', (line, expected) => {
  expect(nextRetentionRun(line && cronLine(line), FRIDAY_NOON)).toBe(Date.parse(expected));
});

test('the next retention run is later than the run that has just been made', () => {
  const first = nextRetentionRun('* * * * * ?', FRIDAY_NOON);
  expect(nextRetentionRun('* * * * * ?', first)).toBe(first + 1000);
});

test('a cron line whose years are over is accepted, and never runs', () => {
  expect(nextRetentionRun(cronLine('0 0 1 * * ? 2020'), FRIDAY_NOON)).toBeUndefined();
});

test.each([
  ['@daily', 'starts with the seconds'],
  ['0 0 1 5 * 1', 'either the day of the month'],
  ['0 0 1 ? * 0', 'dayOfWeek'],
  ['0 0 25 * * ?', 'hour'],
  ['0 0 1 30 2 ?', 'whose date exists'],
])('the cron line %s is refused', (line, message) => {
  expect(() => cronLine(line)).toThrow(message);
});
