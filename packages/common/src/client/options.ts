import type { Logger } from '../protocol/index.ts';
import { DEFAULT_SESSION_TIMEOUT_MS } from '../zookeeper/index.ts';
import { type AccessOptions, type BrokerAccess, readAccess } from './access.ts';
import { AsyncContextSnapshot } from './async-context.ts';
import { toFlag } from './conversions.ts';
import {
  A_STRING_OR_EMPTY,
  MAX_TIMER_MS,
  type OptionRule,
  type OptionRules,
  readOptions,
  wholeNumber,
} from './option-rules.ts';
import { stderrLogger } from './stderr-logger.ts';

export interface ClientOptions extends AccessOptions {
  /** The address has the form `host:port,host:port/root`. The default is `METAQ_ZOOKEEPER`, or else `127.0.0.1:2181`. */
  zookeeper?: string | undefined;
  /** A ZooKeeper with ACLs needs these credentials, as `user:password`. The default is `METAQ_ZOOKEEPER_AUTH`. */
  zookeeperAuth?: string | undefined;
  /** The client asks ZooKeeper for this session timeout. The default is 6,000. */
  sessionTimeoutMs?: number | undefined;
  /** By default, warnings and errors go to stderr. */
  logger?: Logger | undefined;
}

export interface ClientSettings extends BrokerAccess {
  zookeeper: string;
  zookeeperAuth?: string;
  sessionTimeoutMs: number;
  logger: Logger;
}

export interface CloseOptions {
  /** Closing waits this long for the work in progress. The default is 10,000. */
  timeoutMs?: number | undefined;
}

const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;

export const A_LOGGER: OptionRule = {
  expected: 'an object with the methods debug, info, warn and error',
  accepts: (logger) => LOG_LEVELS.every((level) => typeof (logger as Logger | null)?.[level] === 'function'),
};

/** A rule's error would repeat the value, so secrets are validated later, where they are used. */
const A_SECRET: OptionRule = { expected: 'a secret', accepts: () => true };

const CLIENT_RULES: OptionRules<ClientOptions> = {
  zookeeper: {
    ...A_STRING_OR_EMPTY,
    convert: (servers) => (Array.isArray(servers) ? servers.join() : servers),
  },
  zookeeperAuth: A_SECRET,
  auth: A_SECRET,
  tls: { ...A_SECRET, convert: toFlag },
  sessionTimeoutMs: wholeNumber(1, MAX_TIMER_MS),
  logger: A_LOGGER,
};

/** Validates the options of the function named `owner`, and fills in the defaults of those that every client has. */
export function readClientOptions<Options extends ClientOptions>(
  owner: string,
  given: Options | undefined,
  ownRules: OptionRules<Omit<Options, keyof ClientOptions>>,
): ClientSettings & Omit<Options, keyof ClientOptions> {
  const options = readOptions(owner, given, { ...CLIENT_RULES, ...ownRules } as OptionRules<Options>);
  return {
    ...options,
    zookeeper: options.zookeeper ?? (process.env.METAQ_ZOOKEEPER || '127.0.0.1:2181'),
    zookeeperAuth: options.zookeeperAuth ?? (process.env.METAQ_ZOOKEEPER_AUTH || undefined),
    ...readAccess(owner, options),
    sessionTimeoutMs: options.sessionTimeoutMs ?? DEFAULT_SESSION_TIMEOUT_MS,
    logger: options.logger ? inOwnContext(options.logger) : stderrLogger,
  };
}

/** A logger that reads an `AsyncLocalStorage` must not attribute a client's lines to whichever caller came last. */
function inOwnContext(logger: Logger): Logger {
  const snapshot = new AsyncContextSnapshot();
  const method = (level: keyof Logger): Logger[keyof Logger] =>
    snapshot.bind((fields, message) => logger[level](fields, message));
  return { debug: method('debug'), info: method('info'), warn: method('warn'), error: method('error') };
}

export function readCloseOptions(given: CloseOptions | undefined): Required<CloseOptions> {
  const rule = wholeNumber(0, MAX_TIMER_MS);
  // A caller that passes the time left to a deadline may pass a negative number, which means no wait.
  const convert = (timeoutMs: unknown): unknown => (Number(timeoutMs) < 0 ? 0 : rule.convert?.(timeoutMs));
  const { timeoutMs = 10_000 } = readOptions('close', given, { timeoutMs: { ...rule, convert } });
  return { timeoutMs };
}
