/**
 * Ports for servers that are stopped and started again. One that the system picked could go to any other socket
 * meanwhile. These lie below the range that it picks from, in blocks that each belong to one process.
 */
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import { hasCode, MetaqError } from '@metaq/common/protocol';

const FIRST_PORT = 10_000;
const BLOCK_PORTS = 100;
const BLOCKS = 220;

const unused: number[] = [];
let claiming: Promise<void> | undefined;

/** A port of loopback that is free, and that no other local cluster will take while this process lives. */
export async function reservePort(): Promise<number> {
  for (;;) {
    const port = unused.shift();
    if (port === undefined) {
      claiming ??= claimBlock().finally(() => {
        claiming = undefined;
      });
      await claiming;
      continue;
    }
    const probe = await listenIfFree(port);
    if (!probe) continue;
    await once(probe.close(), 'close');
    return port;
  }
}

/** A block belongs to whoever listens on its first port. */
async function claimBlock(): Promise<void> {
  const start = randomInt(BLOCKS);
  for (let tried = 0; tried < BLOCKS; tried++) {
    const first = FIRST_PORT + ((start + tried) % BLOCKS) * BLOCK_PORTS;
    if (!(await listenIfFree(first))?.unref()) continue;
    for (let port = first + 1; port < first + BLOCK_PORTS; port++) unused.push(port);
    return;
  }
  throw new MetaqError('START_REFUSED', `No port from ${FIRST_PORT} up is left for a local cluster.`);
}

async function listenIfFree(port: number): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen({ port, host: '127.0.0.1', exclusive: true }), 'listening');
    return server;
  } catch (error) {
    if (hasCode(error, 'EADDRINUSE', 'EACCES')) return undefined;
    throw error;
  }
}
