/**
 * Ports for servers that are stopped and started again. One that the system picked could go to any other socket
 * meanwhile. These lie below the range that it picks from, in blocks that each belong to one process.
 */
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import { hasCode, MetaqError } from '@metaq/common/protocol';

export type { Ports } from './broker-process.ts';

export const HOST = '127.0.0.1';

const FIRST_PORT = 10_000;
const BLOCK_PORTS = 100;
const BLOCKS = 220;
/** A search also passes over the ports that the system keeps for itself. */
const UNAVAILABLE = ['EADDRINUSE', 'EACCES'];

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
    if (await isFree(port, UNAVAILABLE)) return port;
  }
}

/** `refusals` are the codes that mean no. Any other is thrown. */
export async function isFree(port: number, refusals = ['EADDRINUSE']): Promise<boolean> {
  const server = await listenIfFree(port, refusals);
  if (server) await once(server.close(), 'close');
  return server !== undefined;
}

/** A block belongs to whoever listens on its first port. */
async function claimBlock(): Promise<void> {
  const start = randomInt(BLOCKS);
  for (let tried = 0; tried < BLOCKS; tried++) {
    const first = FIRST_PORT + ((start + tried) % BLOCKS) * BLOCK_PORTS;
    if (!(await listenIfFree(first, UNAVAILABLE))?.unref()) continue;
    for (let port = first + 1; port < first + BLOCK_PORTS; port++) unused.push(port);
    return;
  }
  throw new MetaqError('START_REFUSED', `No port from ${FIRST_PORT} up is left for a local cluster.`);
}

async function listenIfFree(port: number, refusals: string[]): Promise<Server | undefined> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen({ port, host: HOST, exclusive: true }), 'listening');
    return server;
  } catch (error) {
    if (hasCode(error, ...refusals)) return undefined;
    throw error;
  }
}
