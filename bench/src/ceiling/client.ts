import { once } from 'node:events';
import { createConnection, type Socket, type TcpNetConnectOpts } from 'node:net';
import { crc32 } from '@node-rs/crc32';
import type { Connect } from '../client/driver.ts';
import type { ReceivedMessageTracker, SendValues } from '../load.ts';
import { HEADER_BYTES, LENGTH_BYTES } from './wire.ts';

const BATCH_BYTES = 256 * 1024;
const READ_BYTES = 4 * BATCH_BYTES;

interface Batch {
  bytes: Buffer;
  length: number;
  resolvers: (() => void)[];
}

/** A promise for each call. A batch leaves for every server when it is full, or at the end of the turn. */
function senderOn(sockets: Socket[]): SendValues {
  const sent: Batch[] = [];
  const spare: Buffer[] = [];
  let open: Batch | undefined;
  /** The answer to the greeting counts too. */
  let settled = 1;

  function flush(): void {
    if (!open) return;
    const { bytes, length } = open;
    bytes.writeUInt32LE(length - HEADER_BYTES, 0);
    bytes.writeUInt32LE(crc32(bytes.subarray(HEADER_BYTES, length)), 4);
    for (const socket of sockets) socket.write(bytes.subarray(0, length));
    sent.push(open);
    open = undefined;
  }

  function settle(): void {
    const synced = Math.min(...sockets.map(({ bytesRead }) => bytesRead));
    for (const { bytes, resolvers } of sent.splice(0, synced - settled)) {
      spare.push(bytes);
      for (const resolve of resolvers) resolve();
    }
    settled = synced;
  }

  function add(value: Buffer): void {
    if (open && open.length + LENGTH_BYTES + value.length > BATCH_BYTES) flush();
    if (!open) {
      open = { bytes: spare.pop() ?? Buffer.allocUnsafe(BATCH_BYTES), length: HEADER_BYTES, resolvers: [] };
      setImmediate(flush);
    }
    const { bytes } = open;
    bytes.set(value, bytes.writeUInt32LE(value.length, open.length));
    open.length += LENGTH_BYTES + value.length;
  }

  for (const socket of sockets) socket.on('data', settle);
  return (values) => {
    for (const value of values) add(value);
    return new Promise<void>((resolve) => open?.resolvers.push(resolve));
  };
}

/** Hands over the messages of every whole batch, and returns where the rest begins. */
function deliver(bytes: Buffer, arrivals: ReceivedMessageTracker): number {
  let start = 0;
  while (start + HEADER_BYTES <= bytes.length) {
    const end = start + HEADER_BYTES + bytes.readUInt32LE(start);
    if (end > bytes.length) break;
    if (crc32(bytes.subarray(start + HEADER_BYTES, end)) !== bytes.readUInt32LE(start + 4)) {
      throw new Error('A batch failed its checksum.');
    }
    for (start += HEADER_BYTES; start < end; ) {
      const valueEnd = start + LENGTH_BYTES + bytes.readUInt32LE(start);
      arrivals.take(bytes.subarray(start + LENGTH_BYTES, valueEnd));
      start = valueEnd;
    }
  }
  return start;
}

export const connect: Connect = async (address) => {
  const servers = address.split(',').map((server) => {
    const { hostname: host, port } = new URL(`tcp://${server}`);
    return { host, port: Number(port), noDelay: true };
  });

  return {
    async sender(topic) {
      const sockets = servers.map((server) => createConnection(server));
      for (const socket of sockets) socket.write(`write ${topic}`);
      await Promise.all(sockets.map((socket) => once(socket, 'data')));
      return senderOn(sockets);
    },

    async subscribe(topic, arrivals) {
      const bytes = Buffer.allocUnsafe(READ_BYTES);
      let filled = 0;
      const callback = (length: number): boolean => {
        const end = filled + length;
        filled = bytes.copy(bytes, 0, deliver(bytes.subarray(0, end), arrivals), end);
        return true;
      };
      const socket = createConnection({
        ...(servers[0] as TcpNetConnectOpts),
        onread: { buffer: () => bytes.subarray(filled), callback },
      });
      socket.write(`read ${topic}`);
      return () => socket.destroy();
    },
  };
};
