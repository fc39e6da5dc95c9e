import { existsSync } from 'node:fs';
import { MetaqError } from '@metaq/common/protocol';
import { type StartOptions, startBroker } from '@metaq/server';
import { stopRequested, unlessStopped } from '../stop-signal.ts';

interface BrokerOptions extends Pick<StartOptions, 'logLevel' | 'acceptDataLoss' | 'adoptRegistry'> {
  config?: string;
  set?: Record<string, string>;
  supervised?: boolean;
}

const DEFAULT_FILE = 'conf/server.ini';

export async function runBroker({ config, set, supervised, ...options }: BrokerOptions): Promise<void> {
  if (supervised) endWithParent();
  const stop = stopRequested();
  const starting = startBroker(config ?? defaultFile(), { ...options, overrides: set });
  // The broker logs the result of a reload itself. A SIGHUP during startup is handled once the broker has started.
  process.on('SIGHUP', () => void starting.then((started) => started.reload()).catch(() => {}));
  const broker = await unlessStopped(starting, stop);
  if (supervised)
    process.send?.({ port: broker.port, kafkaPort: broker.kafkaPort ?? 0, httpPort: broker.httpPort });
  await Promise.race([stop, broker.closed]);
  await broker.close();
}

function defaultFile(): string {
  if (existsSync(DEFAULT_FILE)) return DEFAULT_FILE;
  throw new MetaqError(
    'INVALID_CONFIG',
    `There is no ${DEFAULT_FILE} here. Name a file with -c. One to copy is in node_modules/metaq/conf.`,
  );
}

/** Exits as soon as the parent process dies. Its ZooKeeper dies too, so the broker cannot deregister cleanly. */
function endWithParent(): void {
  if (!process.connected) process.exit(1);
  process.on('disconnect', () => process.exit(1));
  process.channel?.unref();
}
