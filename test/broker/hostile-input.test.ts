import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { BrokerConnection } from '@metaq/common/client';
import { KIB, MIB, packPlain, WIRE_VERSION } from '@metaq/common/protocol';
import { type Cluster, type LocalBroker, startCluster } from '@metaq/testing';
import { afterAll, afterEach, beforeAll, expect, test, vi } from 'vitest';
import { frameOf } from '../fuzz/samples.ts';
import { batchOf } from '../support/batches.ts';
import { compressed } from '../support/compressed.ts';
import { topicOn } from '../support/embedded-broker.ts';

const HEAP_MIB = 128;
const RESIDENT_MIB = 512;
const HELLO = frameOf(packPlain([1, 'hello', { versions: [WIRE_VERSION] }]));

let cluster: Cluster;
let broker: LocalBroker;
let neighbour: Awaited<ReturnType<typeof topicOn>>;
let producerId = 0;

beforeAll(async () => {
  vi.stubEnv('NODE_OPTIONS', `--max-old-space-size=${HEAP_MIB}`);
  cluster = await startCluster({ settings: { zookeeper: { 'zk.zkSessionTimeoutMs': 30_000 } } });
  vi.unstubAllEnvs();
  [broker] = cluster.brokers;
  neighbour = await topicOn(new BrokerConnection({ host: '127.0.0.1', port: broker.port }));
});
afterAll(() => cluster.close());

afterEach(async () => {
  await served();
  if (process.platform !== 'linux') return;
  const [, peakKib] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${broker.pid}/status`, 'utf8'));
  expect(Number(peakKib) / KIB).toBeLessThan(RESIDENT_MIB);
});

async function served(bytes = 100) {
  const batch = batchOf([Buffer.alloc(bytes)], { producerId: ++producerId });
  expect(await neighbour.produce(batch)).toBeTypeOf('number');
}

/** Another client keeps sending until `work` is done. It would give up a broker that was blocked for 6 s. */
async function besideNeighbour(work) {
  let isDone = false;
  const done = work.finally(() => (isDone = true));
  do await served();
  while (!isDone);
  return done;
}

function open(...parts) {
  const socket = connect(broker.port, '127.0.0.1').on('error', () => {});
  socket.write(Buffer.concat([HELLO, ...parts]));
  return socket;
}

async function answerTo(frame, expected) {
  let heard = '';
  for await (const bytes of open(frame)) {
    heard += bytes;
    if (heard.includes(expected)) break;
  }
  return heard;
}

const hex = (text) => Buffer.from(text, 'hex');
const repeated = (unit) => Buffer.alloc(1_000_000, unit, 'hex');
const request = (type, fields) => frameOf(packPlain([2, type, fields]));
const many = Array(70_000).fill(null);

/** An array of bundles, each of which points at the same long string. */
function stringBundles(count = 70_000) {
  const bundles = Buffer.alloc(7 * count, 'd6620000000000', 'hex');
  for (let at = 2; at < bundles.length; at += 7) bundles.writeUInt32BE(bundles.length - at, at);
  return Buffer.concat([hex('dd00011170'), bundles, packPlain('é'.repeat(250_000)), hex('a0')]);
}

test.for([
  ['a header of 2 GiB', () => hex('0000008000000000'), 'the limit is'],
  ['a body of 2 GiB', () => hex('0100000000000080'), 'the limit is'],
  ['arrays a million deep', () => frameOf(repeated('91')), 'not msgpack'],
  ['maps half a million deep', () => frameOf(repeated('81a0')), 'not msgpack'],
  ['arrays that each claim 65,535 items', () => frameOf(repeated('dcffff')), 'not msgpack'],
  [
    'arrays 70,000 deep',
    () => frameOf(Buffer.concat([Buffer.alloc(70_000, 0x91), hex('00')])),
    'not msgpack',
  ],
  [
    'a million empty maps',
    () => frameOf(Buffer.concat([hex('dd000f4240'), repeated('80')])),
    'more items than the limit',
  ],
  ['one string that stands for 35 GB', () => frameOf(stringBundles()), 'extension 98'],
  ['70,000 bad tags', () => request('fetch', { tags: many }), 'at most 256 tags'],
  [
    '70,000 bad numbers',
    () => request('endTransaction', { token: 'a', isCommitted: true, withdrawn: many }),
    'whole numbers',
  ],
  [
    '30,000 bad settings',
    () => request('configureTopic', { topic: 't', isNew: false, settings: { ...Array(30_000).fill(0) } }),
    'at most 100 settings',
  ],
] as const)('%s: refused by name, on four connections at once', async ([, frame, expected]) => {
  const answers = await besideNeighbour(
    Promise.all(
      Array(4)
        .fill(frame())
        .map((each) => answerTo(each, expected)),
    ),
  );
  for (const answer of answers) expect(answer).toContain(expected);
});

test.for(['gzip', 'lz4'] as const)(
  'batches that %s would unpack to 2 GiB in all are refused',
  async (codec) => {
    const swollen = Object.defineProperty(batchOf([''], { producerId: 1e9 }), 'records', {
      value: Buffer.alloc(64 * MIB),
    });
    const honest = compressed(swollen, codec);
    const lying = compressed(swollen, codec, { unpacked: 4 * MIB });
    const connection = new BrokerConnection({ host: '127.0.0.1', port: broker.port });
    const topic = await topicOn(connection);
    const sent = Array.from({ length: 16 }, () => Promise.all([topic.produce(honest), topic.produce(lying)]));
    for (const results of await besideNeighbour(Promise.all(sent)))
      expect(results).toMatchObject([{ code: 'LIMIT_EXCEEDED' }, { code: 'MALFORMED_BATCH' }]);
    connection.close();
  },
);

test('60 frames of 4 MiB that trickle hold up a large batch once, and small ones never', async (context) => {
  const sockets = Array.from({ length: 60 }, () => open(hex('0000000000004000')));
  const trickle = setInterval(() => sockets.map((socket) => socket.write('x')), 50);
  context.onTestFinished(() => [clearInterval(trickle), sockets.map((socket) => socket.destroy())]);
  await Promise.all(sockets.map((socket) => once(socket, 'data')));

  const connection = new BrokerConnection({ host: '127.0.0.1', port: broker.port });
  const large = (await topicOn(connection)).produce(batchOf([Buffer.alloc(MIB)], { producerId: 2e9 }));
  const startMs = performance.now();
  expect(await besideNeighbour(large)).toBeTypeOf('number');
  // Four fit in the broker's memory. At 3 s for each four, it would be 45 s.
  expect(performance.now() - startMs).toBeLessThan(30_000);
  expect(broker.log).toContain('too slow');
  connection.close();
});
