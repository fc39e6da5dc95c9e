// The least that a durable broker in Node can do: checksum batches, append them to a file, and sync.
import { createReadStream, fdatasync, openSync, writev } from 'node:fs';
import { createServer, type Socket } from 'node:net';
import { promisify } from 'node:util';
import { crc32 } from '@node-rs/crc32';
import { HEADER_BYTES } from './wire.ts';

const append = promisify(writev);
const sync = promisify(fdatasync);

/** Checks batches where they lie, without joining chunks. Returns how many each chunk completes. */
function batchChecker(): (chunk: Buffer) => number {
  const header = Buffer.alloc(HEADER_BYTES);
  let headerBytes = 0;
  let bodyLeft = 0;
  let checksum = 0;
  return (chunk) => {
    let completed = 0;
    for (let position = 0; position < chunk.length; ) {
      if (headerBytes < HEADER_BYTES) {
        const copied = chunk.copy(header, headerBytes, position);
        headerBytes += copied;
        position += copied;
        bodyLeft = header.readUInt32LE(0);
        continue;
      }
      const part = chunk.subarray(position, position + bodyLeft);
      checksum = crc32(part, checksum);
      position += part.length;
      bodyLeft -= part.length;
      if (bodyLeft > 0) continue;
      if (checksum !== header.readUInt32LE(4)) throw new Error('A batch failed its checksum.');
      headerBytes = checksum = 0;
      completed++;
    }
    return completed;
  };
}

function store(socket: Socket, path: string): void {
  const file = openSync(path, 'a');
  const check = batchChecker();
  let chunks: Buffer[] = [];
  let batches = 0;
  let syncing = false;

  async function commit(): Promise<void> {
    syncing = true;
    while (batches > 0) {
      const round = { chunks, batches };
      chunks = [];
      batches = 0;
      await append(file, round.chunks);
      await sync(file);
      socket.write(Buffer.alloc(round.batches));
    }
    syncing = false;
  }

  socket.on('data', (chunk) => {
    chunks.push(chunk);
    batches += check(chunk);
    if (!syncing) void commit();
  });
  socket.write(Buffer.alloc(1));
}

createServer({ noDelay: true }, (socket) => {
  socket.on('error', () => socket.destroy());
  socket.once('data', (greeting) => {
    const [, verb, topic = ''] = /^(read|write) ([\w-]+)$/.exec(greeting.toString()) ?? [];
    if (verb === 'write') store(socket, topic);
    else if (verb === 'read') createReadStream(topic, { highWaterMark: 1024 * 1024 }).pipe(socket);
    else socket.destroy();
  });
}).listen(Number(process.argv[2]), '127.0.0.1', () => console.log('listening'));
