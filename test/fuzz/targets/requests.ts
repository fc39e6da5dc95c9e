/** Frames into a broker. Each is answered or ends its own connection, and a sound client is served throughout. */
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { FrameReader, MIB, packPlain, WIRE_VERSION } from '@metaq/common/protocol';
import { StateFile } from '../../../packages/broker/src/log/disk/state-file.ts';
import type { Random } from '../../support/random.ts';
import { mutateBytes } from '../mutate.ts';
import { CONTENT_START, frameOf, mutateHeader, sampleBatch } from '../samples.ts';
import { DATA_FOLDER, type Subject, startSubject } from '../subject.ts';
import type { Round } from '../target.ts';

const CASES = 200;
/** A replica is believed when it says that another leads, so these come last. */
const REPLICA_CASES = 20;
const HELLO = { versions: [WIRE_VERSION], brokerId: 0, replicaId: 0 };

export async function fuzzRequests({ random, count, defer }: Round) {
  const subject = await startSubject();
  defer(subject.close);
  const requests = await requestsFor(subject);

  for (let producerId = 1; producerId <= CASES; producerId++) {
    const [type, request] = random.pick(Object.entries(requests));
    const body = type === 'produce' ? sampleBatch(random, { kind: 'plain', producerId }) : undefined;
    const reply = await offer(subject, random, random.chance(0.97) && HELLO, [2, type, request], body);
    count(reply.outcome);
    const [offset] = reply.results ?? [];
    if (typeof offset !== 'number') continue;
    const partitions = await Promise.all([0, 1, 2].map((index) => subject.read(index)));
    const isStored = (batch) =>
      batch.baseOffset === offset && batch.bytes.subarray(CONTENT_START).equals(body.subarray(CONTENT_START));
    assert(partitions.flatMap(({ batches }) => batches).some(isStored), 'An acknowledged batch is missing.');
  }
  const sound = sampleBatch(random, { kind: 'plain', producerId: CASES + 1 });
  assert.equal(await subject.offsetAt('latest'), await subject.produce(sound));

  const { storageId } = await new StateFile<{ storageId: string }>(
    subject.disk,
    `${DATA_FOLDER}/stamp`,
  ).read();
  for (let left = REPLICA_CASES; left > 0; left--) {
    const hello = { ...HELLO, replicas: { from: 'peer', to: storageId } };
    const { outcome } = await offer(subject, random, hello, [0, 'replicate', random.pick(REPLICA_MESSAGES)]);
    count(`from a replica, ${outcome}`);
  }
}

async function requestsFor({ topicId, connection }: Subject) {
  const topic = 'other';
  const other = (await connection.request('openTopic', { topic })).reply;
  return {
    hello: HELLO,
    openTopic: { topic },
    pinKeys: { topic },
    produce: { partitions: [[topicId, 0]] },
    endTransaction: { token: 'token', isCommitted: true, withdrawn: [1] },
    fetch: {
      ...{ group: 'g', tags: ['a'], partitions: [[topicId, 0, 0]] },
      ...{ maxBytes: 1000, partitionMaxBytes: 500, waitMs: 0 },
    },
    offsets: { partitions: [[topicId, 0]], at: 5 },
    describeLogs: { partitions: [[topicId, 0, 0]] },
    describeRetention: { topicId },
    countWaiting: { topicId },
    configureTopic: { topic, isNew: false, settings: { numPartitions: '4', deletePolicy: 'delete,1h' } },
    deleteTopic: { topic, topicId: other.topicId },
    syncTopic: { topic },
    removeBroker: { brokerId: 1, acceptsLoss: true },
    removeReplica: { brokerId: 0, replicaId: 1 },
    reload: {},
  };
}

const LOGS = [{ key: 'staging 0', endOffset: 3, epochs: [[1, 0]], holes: [[1, 2]] }];
const CATALOG = [{ name: 'copied', id: 5, partitions: 1 }];
const REPLICA_MESSAGES = [
  { type: 'probe', epoch: 1, link: 1 },
  { type: 'report', epoch: 1, link: 1, ticket: 'a', catalog: CATALOG, logs: LOGS, isWhole: true },
  { type: 'prepare', ticket: 'a', number: 1, catalog: CATALOG, cuts: [['staging 0', 0]] },
  { type: 'append', ticket: 'a', number: 2, chunks: [['staging 0', 0]], isAll: true },
  { type: 'ack', ticket: 'a', number: 2 },
  { type: 'read', id: 'a', wanted: [['staging 0', 0]] },
  { type: 'batches', id: 'a', chunks: [['staging 0', 0]], logs: LOGS },
  { type: 'stale', epoch: 1 },
];

/** Sends one changed frame on a new connection, and waits for its answer or for the connection's end. */
function offer({ broker }: Subject, random: Random, hello: object | false, header: unknown[], body?: Buffer) {
  const isWhole = random.chance(0.85);
  const frame = isWhole
    ? frameOf(mutateHeader(random, header), body)
    : mutateBytes(random, frameOf(packPlain(header), body));
  const greeting = hello ? [frameOf(packPlain([1, 'hello', hello]))] : [];
  // A fetch may now wait for long, and a replica's message has no answer.
  const stream = Buffer.concat([...greeting, frame, frameOf(packPlain([-7, 'wake', {}]))]);
  const isNotice = header[0] === 0;

  return new Promise<{ outcome: string; results?: unknown[] }>((resolve) => {
    const socket = connect(broker.port, '127.0.0.1').setNoDelay();
    let isGreeted = !hello;
    const reader = new FrameReader({
      limits: { maxHeaderBytes: 8 * MIB, maxBodyBytes: 8 * MIB },
      onFrame([id, error, reply]) {
        if (error) assert.match(error.code, /^(?!INTERNAL$)[A-Z_]+$/, error.message);
        if (!isGreeted && !error) isGreeted = true;
        else if (id !== -7 || isNotice) {
          resolve({ outcome: error?.code ?? 'accepted', results: reply?.results });
          socket.destroy();
        }
      },
    });
    socket.on('data', (bytes) => reader.push(bytes)).on('error', () => {});
    socket.on('close', () => resolve({ outcome: 'closed' }));
    const cut = random.int(0, stream.length);
    // With its lengths changed, a frame may never be complete. Eight zero bytes are a heartbeat.
    const mayGoUnanswered = !isWhole || frame.readUInt32LE(0) === 0;
    socket.write(stream.subarray(0, cut), () =>
      setImmediate(() => socket[mayGoUnanswered ? 'end' : 'write'](stream.subarray(cut))),
    );
  });
}
