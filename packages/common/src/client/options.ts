import type { Logger } from '../protocol/index.ts';
import {
  A_STRING,
  checkOptions,
  MAX_TIMER_MS,
  type OptionRule,
  type OptionRules,
  wholeNumber,
} from './option-rules.ts';
import { stderrLogger } from './stderr-logger.ts';

export interface ClientOptions {
  /** `host:port,host:port/root`. By default `METAQ_ZOOKEEPER`, or else `127.0.0.1:2181`. */
  zookeeper?: string;
  /** The ZooKeeper session timeout to ask for. 6,000 by default. */
  sessionTimeoutMs?: number;
  /** By default, warnings and errors go to stderr. */
  logger?: Logger;
}

export type ClientSettings = Required<ClientOptions>;

export interface CloseOptions {
  /** How long the work in hand may take. 10,000 by default. */
  timeoutMs?: number;
}

const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;

export const A_LOGGER: OptionRule = {
  expected: 'an object with the methods debug, info, warn and error',
  accepts: (logger) => LOG_LEVELS.every((level) => typeof (logger as Logger | null)?.[level] === 'function'),
};

const CLIENT_RULES: OptionRules<ClientOptions> = {
  zookeeper: A_STRING,
  sessionTimeoutMs: wholeNumber(1, MAX_TIMER_MS),
  logger: A_LOGGER,
};

/** Checks all the options of the function named `owner`, and fills in those that every client has. */
export function readClientOptions<Options extends ClientOptions>(
  owner: string,
  options: Options | undefined,
  ownRules: OptionRules<Omit<Options, keyof ClientOptions>>,
): ClientSettings {
  checkOptions<ClientOptions>(owner, options, { ...CLIENT_RULES, ...ownRules });
  return {
    zookeeper: options?.zookeeper ?? (process.env.METAQ_ZOOKEEPER || '127.0.0.1:2181'),
    sessionTimeoutMs: options?.sessionTimeoutMs ?? 6_000,
    logger: options?.logger ?? stderrLogger,
  };
}

export function readCloseOptions(options: CloseOptions | undefined): Required<CloseOptions> {
  checkOptions<CloseOptions>('close', options, { timeoutMs: wholeNumber(0, MAX_TIMER_MS) });
  return { timeoutMs: options?.timeoutMs ?? 10_000 };
}
