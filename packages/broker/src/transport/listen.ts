import { hasCode, messageOf } from '@metaq/common/protocol';
import { type BrokerConfig, bindHost, DEFAULT_PORTS, isLoopback } from '../config/index.ts';
import { configError } from '../config/sections.ts';

/** On loopback, a port that is not set gives way when its default is taken, so copies of one file start side by side. */
export async function listenOn(
  config: BrokerConfig,
  key: keyof typeof DEFAULT_PORTS,
  listen: (host: string, port: number) => Promise<unknown>,
): Promise<void> {
  const host = bindHost(config);
  const port = config.system[key] ?? DEFAULT_PORTS[key];
  try {
    await listen(host, port);
  } catch (error) {
    if (!hasCode(error, 'EADDRINUSE')) {
      const place = config.placeOf('system', hasCode(error, 'EACCES') ? key : 'bindAddress');
      throw configError(
        place,
        `cannot listen on port ${port} of ${host} (${messageOf(error)}). Check ${key} and bindAddress.`,
      );
    }
    if (config.system[key] !== undefined || !isLoopback(host)) {
      throw configError(
        config.placeOf('system', key),
        `port ${port} of ${host} is in use. Stop what uses it, or set another ${key}.`,
      );
    }
    await listen(host, 0);
  }
}
