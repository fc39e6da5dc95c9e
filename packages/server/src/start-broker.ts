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
import { HttpRouteServices } from './http/route-services.ts';
import { createHttpServer } from './http-server.ts';
import { createLogger, type LogLevel } from './logger.ts';

/** Holds the settings of a server.ini as an object, in the shape that `metaq config check --json` prints. */
export interface BrokerSettings extends ConfigObject {}

export interface StartOptions {
  /** These settings replace those of the file, as `--set` does. */
  overrides?: Overrides | undefined;
  /** The default logger writes JSON lines to standard error. */
  logger?: Logger | undefined;
  /** Sets the level of the default logger, which is `info` unless set. */
  logLevel?: LogLevel | undefined;
  /** Lets the broker start with an empty data folder although its id has had data before. */
  acceptDataLoss?: boolean | undefined;
  /** Lets the broker start although ZooKeeper is empty or belongs to another cluster. */
  adoptRegistry?: boolean | undefined;
}

export interface RunningBroker extends AsyncDisposable {
  readonly brokerId: number;
  /** This is the host name that clients are told to connect to. */
  readonly host: string;
  readonly port: number;
  /** This is undefined unless the settings have a `kafkaPort`. */
  readonly kafkaPort: number | undefined;
  readonly httpPort: number;
  /** Resolves when the broker has been closed, and rejects if it stopped because of an error. */
  readonly closed: Promise<void>;
  /** Reads the settings file or object again. If the settings are invalid, it rejects and changes nothing. */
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

  // The HTTP port opens before the broker starts, so that the probes answer during a long recovery.
  const backend = new HttpRouteServices(config, security, logger);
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

function running(backend: HttpRouteServices, httpPort: number, closed: Promise<void>): RunningBroker {
  const { broker } = backend;
  // The broker has logged its failure, which must not end the embedding process as an unhandled rejection.
  const ended = closed.catch(() => {});
  const close = async (): Promise<void> => {
    try {
      await backend.close();
    } finally {
      await broker.close();
      await ended;
    }
  };
  const { brokerId, host, port, kafkaPort } = broker;
  return {
    brokerId,
    host,
    port,
    kafkaPort,
    httpPort,
    closed,
    reload: () => broker.reloader.reload(),
    close,
    [Symbol.asyncDispose]: close,
  };
}
