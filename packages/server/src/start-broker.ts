import type { AddressInfo } from 'node:net';
import { Broker, listenOn, type Reloaded, Security } from '@metaq/broker';
import {
  type BrokerConfig,
  type ConfigObject,
  checkStartable,
  loadConfig,
  type Overrides,
} from '@metaq/broker/config';
import { A_FLAG, A_LOGGER, AN_OBJECT, type OptionRules, oneOf, readOptions } from '@metaq/common/client';
import type { Logger } from '@metaq/common/protocol';
import { Backend } from './http/backend.ts';
import { createHttpServer } from './http-server.ts';
import { createLogger, type LogLevel } from './logger.ts';

/** A server.ini as an object, in the shape that `metaq config check --json` prints. */
export interface BrokerSettings extends ConfigObject {}

export interface StartOptions {
  /** Settings that replace the file's, as `--set` does. */
  overrides?: Overrides | undefined;
  /** By default, JSON lines on standard error. */
  logger?: Logger | undefined;
  /** Of the default logger. `info` unless set. */
  logLevel?: LogLevel | undefined;
  /** Starts with an empty folder under an id that has had data. */
  acceptDataLoss?: boolean | undefined;
  /** Starts with an empty registry, or with another cluster's. */
  adoptRegistry?: boolean | undefined;
}

export interface RunningBroker extends AsyncDisposable {
  readonly brokerId: number;
  /** As clients are told. */
  readonly host: string;
  readonly port: number;
  readonly httpPort: number;
  /** Settles once it has stopped, and rejects if it stopped by itself. */
  readonly closed: Promise<void>;
  /** Reads the file, or the object, again. It rejects, with nothing changed, if the settings are wrong. */
  reload(): Promise<Reloaded>;
  close(): Promise<void>;
}

const RULES: OptionRules<StartOptions> = {
  overrides: AN_OBJECT,
  logger: A_LOGGER,
  logLevel: oneOf('debug', 'info', 'warn', 'error'),
  acceptDataLoss: A_FLAG,
  adoptRegistry: A_FLAG,
};

/** Starts a broker in this process, from the path of a server.ini or from an object. */
export async function startBroker(
  settings: string | BrokerSettings,
  given?: StartOptions,
): Promise<RunningBroker> {
  const options = readOptions('startBroker', given, RULES);
  const { overrides, logLevel = 'info', logger = createLogger(logLevel), ...startFlags } = options;
  const readConfig = (): Promise<BrokerConfig> => loadConfig(settings, overrides);
  const config = await readConfig();
  checkStartable(config);
  if (config.ignored.length > 0) logger.info({ keys: config.ignored }, 'These settings have no effect');
  const security = await Security.load(config, logger);

  // HTTP comes first, so that the probes answer during a long recovery.
  const backend = new Backend(config, security, logger);
  const http = createHttpServer(backend);
  try {
    await listenOn(config, 'dashboardHttpPort', (host, port) => http.listen({ host, port }));
    const httpPort = (http.server.address() as AddressInfo).port;
    const broker = await Broker.start(config, { ...startFlags, logger, httpPort, readConfig, security });
    backend.started = broker;
    const closed = broker.closed.finally(() => http.close());
    return running(backend, httpPort, closed);
  } catch (error) {
    await http.close();
    throw error;
  }
}

function running(backend: Backend, httpPort: number, closed: Promise<void>): RunningBroker {
  const { broker } = backend;
  // The broker has logged its failure, and must not end its host's process with it.
  const ended = closed.catch(() => {});
  const close = async (): Promise<void> => {
    try {
      await backend.close();
    } finally {
      await broker.close();
      await ended;
    }
  };
  const { brokerId, host, port } = broker;
  return {
    brokerId,
    host,
    port,
    httpPort,
    closed,
    reload: () => broker.reloader.reload(),
    close,
    [Symbol.asyncDispose]: close,
  };
}
