import { afterEach, expect, test, vi } from 'vitest';
import { oneOf } from './option-rules.ts';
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
  [
    { sessionTimeoutMs: '6000' },
    'sessionTimeoutMs of createThing must be a whole number from 1 to 2147483647',
  ],
  [{ logger: null }, 'logger of createThing must be an object with the methods debug, info, warn and error'],
])('%j is refused', (options, message) => {
  expect(() => read(options)).toThrow(message);
});

test('close waits 10 seconds unless told otherwise', () => {
  expect([readCloseOptions(undefined), readCloseOptions({ timeoutMs: 0 })]).toEqual([
    { timeoutMs: 10_000 },
    { timeoutMs: 0 },
  ]);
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
