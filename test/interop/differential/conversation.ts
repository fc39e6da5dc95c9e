import { setTimeout as sleep } from 'node:timers/promises';
import { foreignBatch } from '../../support/foreign-batches.ts';
import { RawKafkaClient } from '../../support/kafka-client.ts';
import { Random } from '../../support/random.ts';
import { PASSWORD } from '../../support/secured-broker.ts';

const READY_MS = 60_000;
const SILENT_MS = 60_000;

/** One script's talk with one server, about one version of one API. It owns a connection, and the replies to compare. */
export class Conversation {
  readonly version: number;
  readonly random: Random;
  /** Topics and groups whose names start with this belong to this conversation. */
  readonly name: string;
  readonly replies = [];
  readonly #apis;
  readonly #api;
  readonly #port: number;
  #client: RawKafkaClient | undefined;

  constructor({ apis, api, version, port, seed }) {
    this.#apis = apis;
    this.#api = api;
    this.#port = port;
    this.version = version;
    this.name = `${api}-${version}-`;
    this.random = new Random(seed + 100 * apis[api].key + version);
  }

  /** Sends a request of the API under test, and keeps the reply for the comparison. `when` names the case in the manual. */
  async compare(when: string, request, view = (reply) => reply) {
    const answer = this.ask(this.#api, request, this.version).then(view, (error) => {
      if (!/closed the connection/.test(error.message)) throw error;
      return { connection: 'closed' };
    });
    const reply = await Promise.race([answer, sleep(SILENT_MS, { connection: 'silent' }, { ref: false })]);
    if (reply.connection) this.close();
    this.replies.push({ when, reply: { connection: 'open', ...reply } });
    return reply;
  }

  /** Sends a request that only prepares a case. */
  async ask(api: string, request, version = this.#apis[api].versions[1]) {
    if (!this.#client) await this.reconnect().logIn('admin', PASSWORD);
    return this.#client.request(this.#apis[api], request, version);
  }

  /** Kafka applies a change some time after it has acknowledged it. */
  async until(api: string, request, isReady, version?: number) {
    for (const deadlineMs = performance.now() + READY_MS; ; await sleep(50)) {
      const reply = await this.ask(api, request, version);
      if (isReady(reply)) return reply;
      if (performance.now() > deadlineMs) throw new Error(`${api} is still ${JSON.stringify(reply)}`);
    }
  }

  /** Opens a connection that has not logged in. */
  reconnect() {
    this.close();
    this.#client = new RawKafkaClient(this.#port);
    return this.#client;
  }

  close() {
    this.#client?.close();
    this.#client = undefined;
  }

  /** Creates a topic of two partitions, with `batches` of three messages in the first. They are created a second apart. */
  async topic(suffix = 'topic', batches = 0) {
    const name = this.name + suffix;
    const topics = [{ name, numPartitions: 2, replicationFactor: 1 }];
    const [{ topicId }] = (await this.ask('CreateTopics', { topics, timeoutMs: READY_MS })).topics;
    const partitions = [0, 1].map((partitionIndex) => ({ partitionIndex, timestamp: -1 }));
    await this.until('ListOffsets', { replicaId: -1, topics: [{ name, partitions }] }, (reply) =>
      reply.topics[0].partitions.every(({ errorCode }) => errorCode === 0),
    );
    for (let batch = 0; batch < batches; batch++) {
      const records = await this.batch(3, 'none', FIRST_TIME_MS + 3000 * batch);
      const topicData = [{ name, partitionData: [{ index: 0, records }] }];
      await this.ask('Produce', { acks: -1, timeoutMs: READY_MS, topicData });
    }
    return { name, topicId };
  }

  batch(count = this.random.int(1, 5), packer = 'none', firstMs = FIRST_TIME_MS) {
    const messages = Array.from({ length: count }, (_, index) => ({
      key: this.random.pick([null, 'key']),
      value: this.random.pick([null, 'value '.repeat(this.random.int(0, 30))]),
      headers: this.random.pick([{}, { header: ['a', 'b'] }]),
      createdAt: firstMs + 1000 * index,
    }));
    return foreignBatch(messages, packer);
  }
}

/** This is recent enough for Kafka's retention, which goes by the messages' times. */
export const FIRST_TIME_MS = Date.now() - 60_000;
