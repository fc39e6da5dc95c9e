/**
 * Reserves ports for servers that are restarted. While a server is down, the system could give an ephemeral port to
 * another socket. These ports are below the ephemeral range, in blocks that each belong to one process.
 */
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server } from 'node:net';
import { CoalescedTask } from '@metaq/common/async';
import { hasCode, MetaqError } from '@metaq/common/protocol';

export type { Ports } from './broker-process.ts';

export const HOST = '127.0.0.1';

const FIRST_PORT = 10_000;
const BLOCK_PORTS = 100;
const BLOCKS = 220;
/** A port is skipped if it is in use, or if the system reserves it. */
const UNAVAILABLE = ['EADDRINUSE', 'EACCES'];

const unused: number[] = [];
const refill = new CoalescedTask(async () => unused.length > 0 || claimBlock());

/** Returns a free loopback port that no other local cluster will take while this process lives. */
export async function reservePort(): Promise<number> {
  for (;;) {
    const port = unused.shift();
    if (port === undefined) await refill.run();
    else if (await isFree(port, UNAVAILABLE)) return port;
  }
}

/** Tests whether a port can be bound. An error code in `refusals` means that it cannot, and any other is thrown. */
export async function isFree(port: number, refusals = ['EADDRINUSE']): Promise<boolean> {
  const server = await listenIfFree(port, refusals);
  if (server) await once(server.close(), 'close');
  return server !== undefined;
}

/** Claims a block of ports by listening on its first port, which keeps other processes from claiming it. */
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
