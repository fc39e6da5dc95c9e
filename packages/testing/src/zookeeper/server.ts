import { randomInt } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { performance, sleep, timeoutSignal } from '@metaq/common/async';
import { MetaqError } from '@metaq/common/protocol';
import { HOST, isFree } from '../ports.ts';
import { CONFIG_FILE, type Launcher, type RunningServer } from './launcher.ts';

export interface ServerSettings {
  /** ZooKeeper's tickTime, 100 by default. A session may expire up to this much later than its timeout. */
  tickMs?: number;
  /** These settings are added to zoo.cfg. */
  settings?: Record<string, string | number | boolean>;
}

const START_TIMEOUT_MS = 60_000;
const PROBE_TIMEOUT_MS = 500;
const PROBE_INTERVAL_MS = 25;

/** Resolves once the server serves, or to `undefined` if another program has the port. */
export async function launchServer(
  launcher: Launcher,
  folder: string,
  port: number,
  { tickMs = 100, settings }: ServerSettings,
): Promise<RunningServer | undefined> {
  if (!(await isFree(port))) return undefined;
  // Another ZooKeeper may take the port first. A random value in the reported settings identifies this server.
  const maxSessionTimeout = randomInt(3_600_000, 7_200_000);
  const config = {
    tickTime: tickMs,
    dataDir: './data',
    clientPort: port,
    clientPortAddress: launcher.bindAddress,
    maxClientCnxns: 0,
    minSessionTimeout: 100,
    maxSessionTimeout,
    preAllocSize: 1024,
    'autopurge.purgeInterval': 1,
    'admin.enableServer': false,
    '4lw.commands.whitelist': 'conf,mntr,ruok,srvr',
    ...settings,
  };
  const lines = Object.entries(config).map(([key, value]) => `${key}=${value}\n`);
  await writeFile(join(folder, CONFIG_FILE), lines.join(''));

  let server: RunningServer;
  try {
    server = await launcher.launch(folder, port);
  } catch (error) {
    if (await isFree(port)) throw error;
    return undefined;
  }
  let output: string | undefined;
  void server.exited.then((last) => {
    output = last;
  });
  const deadline = performance.now() + START_TIMEOUT_MS;
  while (output === undefined && performance.now() < deadline) {
    if ((await askConfig(port)).includes(`maxSessionTimeout=${config.maxSessionTimeout}\n`)) return server;
    await sleep(PROBE_INTERVAL_MS);
  }
  const fault = output === undefined ? `did not serve within ${START_TIMEOUT_MS} ms` : 'ended while starting';
  await server.stop();
  if (!(await isFree(port))) return undefined;
  throw new MetaqError(
    'ZOOKEEPER_UNAVAILABLE',
    `The local ZooKeeper in ${folder} ${fault}. Its last output: ${(await server.exited).trim() || 'none'}`,
  );
}

/** Asks for the server's settings with the `conf` command, which it answers only once it accepts clients. */
function askConfig(port: number): Promise<string> {
  const socket = connect({ host: HOST, port, signal: timeoutSignal(PROBE_TIMEOUT_MS) });
  socket.write('conf');
  return text(socket).catch(() => '');
}
