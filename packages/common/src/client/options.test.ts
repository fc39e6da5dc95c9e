import { afterEach, expect, test, vi } from 'vitest';
import { A_FLAG, A_STRING, MAX_TIMER_MS, oneOf, readOptions, wholeNumber } from './option-rules.ts';
import { readClientOptions, readCloseOptions } from './options.ts';

const read = (options) => readClientOptions('createThing', options, { mode: oneOf('fast', 'safe') });

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

test('the address comes from the option, the environment or the default, in that order', () => {
  vi.stubEnv('METAQ_ZOOKEEPER', '');
  expect(read(undefined)).toMatchObject({ zookeeper: '127.0.0.1:2181', sessionTimeoutMs: 6000 });
  vi.stubEnv('METAQ_ZOOKEEPER', 'a:1');
  expect(read({ zookeeper: undefined, mode: 'fast' }).zookeeper).toBe('a:1');
  expect(read({ zookeeper: 'b:2' }).zookeeper).toBe('b:2');
});

test.each([
  ['a:1', 'The options of createThing must be an object, not "a:1".'],
  [{ zooKeeper: 'a:1' }, 'createThing has no option "zooKeeper". The nearest is zookeeper.'],
  [{ toString: 1 }, 'createThing has no option "toString".'],
  [{ mode: 'slow' }, `The option mode of createThing must be 'fast' or 'safe', not "slow".`],
  [{ sessionTimeoutMs: '6s' }, 'sessionTimeoutMs of createThing must be a whole number from 1 to 2147483647'],
  [{ logger: {} }, 'logger of createThing must be an object with the methods debug, info, warn and error'],
])('%j is refused', (options, message) => {
  expect(() => read(options)).toThrow(message);
});

test.each([null, ''])('an option that is %j is not given', (empty) => {
  const names = ['zookeeper', 'zookeeperAuth', 'auth', 'tls', 'sessionTimeoutMs', 'logger', 'mode'];
  expect(read(Object.fromEntries(names.map((name) => [name, empty])))).toStrictEqual(read(null));
  vi.stubEnv('METAQ_USER', 'admin');
  vi.stubEnv('METAQ_PASSWORD', 'secret');
  expect(read({ auth: { user: empty, password: undefined } }).auth).toBeUndefined();
});

const RULES = {
  count: wholeNumber(1, 9),
  timeoutMs: wholeNumber(0, MAX_TIMER_MS),
  execute: A_FLAG,
  topic: A_STRING,
};

test.each([
  ['count', ' 3\n', 3],
  ['count', 3n, 3],
  ['count', 0.5, 1],
  ['timeoutMs', '1.5', 2],
  ['timeoutMs', Number.POSITIVE_INFINITY, MAX_TIMER_MS],
  ['execute', 'false', false],
  ['execute', 'true', true],
  ['topic', 7, '7'],
])('%s: %o means %o', (name, given, meant) => {
  expect(readOptions('f', { [name]: given }, RULES)).toStrictEqual({ [name]: meant });
});

test.each([
  ['count', Number.NaN, 'not NaN'],
  ['count', Number.POSITIVE_INFINITY, 'from 1 to 9, not Infinity'],
  ['count', 10n, 'not 10'],
  ['count', true, 'not true'],
  ['timeoutMs', ' ', 'not " "'],
  ['timeoutMs', '0x10', 'not "0x10"'],
  ['timeoutMs', -0.5, 'not -0.5'],
  ['execute', 'no', 'true or false, not "no"'],
  ['topic', '', 'a string that is not empty'],
  ['topic', false, 'not false'],
])('%s: %o has no obvious meaning', (name, given, message) => {
  expect(() => readOptions('f', { [name]: given }, RULES)).toThrow(message);
});

test('the options may be the fields of a class, but not its getters', () => {
  class Settings {
    zookeeper = ['a:1', 'b:2/root'];
    tls = 'false';
  }
  expect(read(new Settings())).toMatchObject({ zookeeper: 'a:1,b:2/root', tls: false });
  class Computed {
    get zookeeper() {
      return 'a:1';
    }
  }
  expect(() => read(new Computed())).toThrow('must be an object, not an instance of Computed');
});

test('close waits 10 seconds unless told otherwise', () => {
  expect([readCloseOptions(undefined), readCloseOptions({ timeoutMs: 0 })]).toEqual([
    { timeoutMs: 10_000 },
    { timeoutMs: 0 },
  ]);
  expect(readCloseOptions({ timeoutMs: -20 })).toEqual({ timeoutMs: 0 });
  expect(() => readCloseOptions({ timeout: 1 })).toThrow('The nearest is timeoutMs.');
});

test('the default logger prints warnings and errors, a line each, with nothing for a terminal to act on', () => {
  const print = vi.spyOn(console, 'error').mockImplementation(() => {});
  const { logger } = read({});
  for (const level of ['debug', 'info', 'warn', 'error']) logger[level]({}, 'a\n\u001b[2J');
  expect(print.mock.calls).toEqual([
    ['metaq warning: a\\u000a\\u001b[2J'],
    ['metaq error: a\\u000a\\u001b[2J'],
  ]);
});
