import { readdirSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { Mutex } from '@metaq/common/async';
import { MetaqError, MIB } from '@metaq/common/protocol';
import { expect, test, vi } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import type { BrokerApi } from '../api/broker-api.ts';
import { PendingFetches } from '../api/pending-fetches.ts';
import { ConnectionProduceQueue } from '../api/produce-queue.ts';
import type { Protocol } from '../transport/server-connection.ts';
import { SocketServer } from '../transport/socket-server.ts';

const started = vi.hoisted(() => ({ api: undefined }));
vi.mock('./native/native-protocol.ts', async (importOriginal) => {
  const { NativeProtocol } = await importOriginal();
  return {
    NativeProtocol: class extends NativeProtocol {
      constructor(options, isStopping) {
        super(options, isStopping);
        started.api = options.api;
      }
    },
  };
});

/** Takes `put VALUE` and `get OFFSET` on lines of text, and replies in the order of the requests. */
function lineProtocol(api: BrokerApi, topicId: number): Protocol {
  return {
    tlsRequiredReply: Buffer.alloc(0),
    tick() {},
    serve(connection, openSocket) {
      const produces = new ConnectionProduceQueue(api.produce, connection, api.errors);
      const fetches = new PendingFetches(api.fetch, connection);
      const replies = new Mutex();
      const principal = connection.authenticate(undefined);
      connection.admit(principal);
      let sequence = 0;
      const put = (value) =>
        new Promise((resolve) => {
          const batch = batchOf([value], { sequence: sequence++ });
          produces.add(principal, [{ partition: [topicId, 0], batch }], ([offset]) => resolve({ offset }));
        });
      const get = (offset) => {
        const partitions = [[topicId, 0, Number(offset)]];
        return fetches.fetch(principal, {
          partitions,
          maxBytes: MIB,
          partitionMaxBytes: MIB,
          waitMs: 60_000,
        });
      };
      const handle = (line) => {
        const [verb, argument] = line.split(' ');
        const result = verb === 'put' ? put(argument) : get(argument);
        connection.onRequest();
        void replies.run(async () => {
          const { offset, partitions, startSending } = await result;
          const release = startSending?.();
          socket.write(`${offset ?? valuesIn(partitions[0].bytes).values().next().value}\n`, () => {
            release?.();
            connection.onAnswered();
          });
        });
      };
      let text = '';
      const socket = openSocket({
        buffer: Buffer.alloc(1024),
        callback(length, buffer) {
          const lines = (text + buffer.toString('utf8', 0, length)).split('\n');
          text = lines.pop();
          lines.forEach(handle);
          return true;
        },
      });
      socket
        .on('error', () => {})
        .on('close', () => connection.onClosed(new MetaqError('CLOSED', 'Closed.')));
      const close = () => void socket.destroy();
      return { socket, hold: (isHeld) => (isHeld ? socket.pause() : socket.resume()), end: close, close };
    },
  };
}

test('a second protocol, with other framing and ordered replies, can be built from api/ and transport/', async (context) => {
  const listen = vi.spyOn(SocketServer.prototype, 'listen');
  context.onTestFinished(() => listen.mockRestore());
  const { broker, connect: connectNative } = await (await brokerSite(context)).start();
  const native = await topicOn(await connectNative());
  const [server] = listen.mock.contexts;
  const [[config]] = listen.mock.calls;
  const port = await server.listen(config, 'serverPort', lineProtocol(started.api, native.topicId));

  const socket = connect(port, '127.0.0.1').on('error', () => {});
  const replies = createInterface(socket)[Symbol.asyncIterator]();
  // The first request can be answered only if the later ones are appended while it waits.
  socket.write('get 0\nput a\nput b\n');
  for (const expected of ['a', '0', '1']) expect((await replies.next()).value).toBe(expected);
  expect([...valuesIn((await native.fetch([0])).body).values()]).toEqual(['a', 'b']);
  expect((await broker.vitals()).connections).toBe(2);

  await broker.close();
  expect((await replies.next()).done).toBe(true);
});

test.each(['api', 'transport'])('%s/ does not use the native wire format', (folder) => {
  const root = new URL(`../${folder}/`, import.meta.url);
  const files = readdirSync(root, { recursive: true }).filter((file) => /(?<!\.test)\.ts$/.test(file));
  const wire = /\b(RequestOf|ReplyOf|WireError|toWireError|encodeFrame|FrameChannel)\b|protocols\//;
  expect(files.length).toBeGreaterThan(5);
  expect(files.filter((file) => wire.test(readFileSync(new URL(file, root), 'utf8')))).toEqual([]);
});
