/** Brokers that keep messages in memory and fail on cue, for answers that a real one gives only by mischance. */
import { once } from 'node:events';
import { createServer } from 'node:net';
import {
  type ErrorCode,
  encodeFrame,
  FrameReader,
  FULL_BATCH_BYTES,
  KEY_HASH,
  MAX_AWAITED_BATCHES,
  type MetaqError,
  MIB,
  toWireError,
  WIRE_VERSION,
} from '@metaq/common/protocol';
import {
  Batch,
  type BatchExtensions,
  checkRecords,
  readRecordValue,
  recordEnd,
  upgradeBatch,
} from '@metaq/common/records';
import { codecs, ensureCluster, paths, updateNode } from '@metaq/common/zookeeper';
import type { TestContext } from 'vitest';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { openRegistry } from './registry.ts';
import { freshRoot } from './zookeeper.ts';

/** What to do with a batch: store it or not, and then answer, say otherwise, never answer or cut the link. */
export interface Cue {
  stores?: boolean;
  error?: ErrorCode;
  outcome?: 'unknown';
  link?: 'hang' | 'cut';
}

export class ScriptedBroker {
  readonly stored: { value: unknown; partition: string; offset: number; extensions: BatchExtensions }[] = [];
  /** How many batches each produce request held. */
  readonly requests: number[] = [];
  cue: (batch: Batch) => Cue | undefined = () => undefined;
  maxMessageBytes = MIB;
  /** A broker of 0.1.0 names none. */
  batchVersion: number | undefined = 2;
  /** Answers wait for this. */
  held: Promise<unknown> | undefined;

  readonly #id: number;
  readonly #logs = new Map<number, { end: number; next: number; offsets: Map<number, number> }>();
  readonly server = createServer((socket) => {
    const reader = new FrameReader({
      limits: { maxHeaderBytes: MIB, maxBodyBytes: FULL_BATCH_BYTES + this.maxMessageBytes },
      onFrame: ([id, type, request], body) => {
        if (socket.destroyed) return;
        const { reply, link } = type === 'hello' ? this.#greet(request) : this.#produce(request, body);
        const answer = () => socket.write(Buffer.concat(encodeFrame([id, null, reply], [])));
        if (link === 'cut') socket.destroy();
        else if (!link) this.held?.then(answer) ?? answer();
      },
    });
    socket.setNoDelay().on('data', (bytes) => reader.push(bytes));
    socket.on('error', () => {});
  });

  constructor(id: number) {
    this.#id = id;
  }

  /** Follows `cues` for the next batches, and then works. */
  play(...cues: Cue[]) {
    this.cue = () => cues.shift();
  }

  #greet({ clusterId }) {
    const reply = {
      version: WIRE_VERSION,
      clusterId,
      brokerId: this.#id,
      maxMessageBytes: this.maxMessageBytes,
      batchVersion: this.batchVersion,
    };
    return { reply, link: undefined };
  }

  #produce({ partitions }, body: Buffer) {
    this.requests.push(partitions.length);
    let position = 0;
    let link: Cue['link'];
    const results = partitions.map(([, index]) => {
      const batch = Batch.at(body, position) as Batch;
      position += batch.bytes.length;
      if (!batch.hasIntactContent) throw new Error('A batch was changed after its checksum.');
      if (batch.version > (this.batchVersion ?? 1)) throw new Error('A batch is of a later version.');
      if (batch.sequence - batch.lowestAwaited >= MAX_AWAITED_BATCHES)
        throw new Error('Too many are awaited.');
      const cue = this.cue(batch) ?? { stores: true };
      link ??= cue.link;
      const result = this.#append(index, batch, cue);
      return cue.outcome
        ? { code: cue.error, message: 'The disk is in doubt.', outcome: cue.outcome }
        : result;
    });
    return { reply: { results }, link };
  }

  #append(index: number, batch: Batch, { stores, error }: Cue) {
    const log = this.#logs.get(index) ?? { end: 0, next: 0, offsets: new Map() };
    this.#logs.set(index, log);
    if (log.offsets.has(batch.sequence)) return log.offsets.get(batch.sequence);
    if (!stores) return { code: error, message: 'The disk is full.' };
    if (batch.sequence !== Math.max(log.next, batch.lowestAwaited)) {
      return { code: 'OUT_OF_SEQUENCE', message: 'Another batch comes next.' };
    }
    const { records, extensions } = upgradeBatch(batch);
    try {
      checkRecords(records, batch.recordCount, this.maxMessageBytes);
    } catch (refusal) {
      return toWireError(refusal as MetaqError);
    }
    log.offsets.set(batch.sequence, log.end);
    log.next = batch.sequence + 1;
    for (let at = 0; at < records.length; at = recordEnd(records, at)) {
      const value = readRecordValue(records, at);
      this.stored.push({ value, partition: `${this.#id}-${index}`, offset: log.end++, extensions });
    }
    return log.offsets.get(batch.sequence);
  }
}

/** A real registry that lists a broker for each of `partitionCounts`, and the topic `t` with its keys on broker 0. */
export async function scriptedCluster(context: TestContext, partitionCounts: number[], hash = KEY_HASH) {
  const zookeeper = freshRoot();
  const registry = await openRegistry(context, { zookeeper });
  await ensureCluster(registry);
  const brokers = partitionCounts.map((_, id) => new ScriptedBroker(id));
  for (const [id, { server }] of brokers.entries()) {
    // A test may close the server and open it again.
    const port = await reservePort();
    await once(server.listen(port, '127.0.0.1'), 'listening');
    context.onTestFinished(() => void server.close());
    const data = codecs.broker.encode({
      host: '127.0.0.1',
      port,
      httpPort: 0,
      replicaId: 0,
      storageId: 's',
      epoch: 1,
    });
    await registry.transact([{ type: 'create', path: paths.broker(id), data }]);
  }
  const keyed = Array.from({ length: partitionCounts[0] }, (_, index) => `0-${index}`);
  const data = codecs.topic.encode({
    id: 1,
    brokers: Object.fromEntries(
      partitionCounts.map((count, id) => [id, { readable: count, writable: count }]),
    ),
    keys: { hash, generations: [{ partitions: keyed }] },
  });
  await registry.transact([{ type: 'create', path: paths.topic('t'), data }]);
  const setInSync = (id: number, inSync: number) =>
    updateNode(registry, paths.broker(id), codecs.broker, (node) => node && { ...node, inSync });
  return { zookeeper, brokers, setInSync, stored: () => brokers.flatMap(({ stored }) => stored) };
}
