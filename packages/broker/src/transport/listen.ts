import { hasCode, messageOf } from '@metaq/common/protocol';
import { type BrokerConfig, bindHost, DEFAULT_PORTS, isLoopback } from '../config/index.ts';
import { configError } from '../config/sections.ts';

export type PortKey = keyof typeof DEFAULT_PORTS;

/**
 * Calls `listen` with the host and port that the settings name. On loopback, if the port is unset or `auto` and its default is
 * taken, any free port is used, so that several brokers can start on one machine from copies of one file.
 */
export async function listenOn(
  config: BrokerConfig,
  key: PortKey,
  listen: (host: string, port: number) => Promise<unknown>,
): Promise<void> {
  const host = bindHost(config);
  const chosen = config.system[key] === 'auto' ? undefined : config.system[key];
  const port = chosen ?? DEFAULT_PORTS[key];
  try {
    await listen(host, port);
  } catch (error) {
    if (!hasCode(error, 'EADDRINUSE')) {
      const location = config.locationOf('system', hasCode(error, 'EACCES') ? key : 'bindAddress');
      throw configError(
        location,
        `cannot listen on port ${port} of ${host} (${messageOf(error)}). Check ${key} and bindAddress.`,
      );
    }
    if (chosen !== undefined || !isLoopback(host)) {
      throw configError(
        config.locationOf('system', key),
        `port ${port} of ${host} is in use. Stop what uses it, or set another ${key}.`,
      );
    }
    await listen(host, 0);
  }
}
