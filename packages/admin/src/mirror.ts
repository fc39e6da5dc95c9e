import { sleep } from '@metaq/common/async';
import {
  A_STRING,
  AN_OBJECT,
  type ClientOptions,
  type CloseOptions,
  ClusterClient,
  type Health,
  type HealthProblem,
  healthOf,
  readClientOptions,
  readOptions,
} from '@metaq/common/client';
import {
  backoffMs,
  checkName,
  type Logger,
  MetaqError,
  matchesPattern,
  messageOf,
} from '@metaq/common/protocol';
import { paths } from '@metaq/common/zookeeper';
import { type Consumer, createConsumer, type From, type HandlerContext, type Message } from '@metaq/consumer';
import { clustersPassedBy, copyOf } from '@metaq/consumer/records';
import { createProducer, type OutgoingMessage, type Producer, SendBatchError } from '@metaq/producer';

export interface MirrorOptions {
  source?: ClientOptions | undefined;
  target: ClientOptions;
  /** Each is a topic's name, or a pattern in which `*` matches any text. Patterns also match topics created later. */
  topics: readonly string[];
  /** Mirrors in one group share the work. By default, `metaq-mirror.<the target cluster's id>`. */
  group?: string | undefined;
  /** Where to begin a topic that the group has not read. `'earliest'` by default. */
  from?: From | undefined;
}

/** Consecutive messages that go to the target in one `sendBatch`. They have all passed the same clusters. */
interface MirrorBatch {
  passed: readonly string[];
  messages: OutgoingMessage[];
  /** The size of the largest keyed message in this batch or any earlier one. */
  largestBytes: number;
  isClosed: boolean;
}

const MESSAGES_PER_BATCH = 5000;

/** Copies topics from one cluster to another, until it is closed. Resolves once it has joined its group. */
export async function startMirror(given: MirrorOptions): Promise<Mirror> {
  const options = readOptions('startMirror', given, {
    source: AN_OBJECT,
    target: AN_OBJECT,
    topics: { expected: 'a list of topics', accepts: (topics) => Array.isArray(topics) && topics.length > 0 },
    group: A_STRING,
    from: { expected: 'as for a consumer', accepts: () => true },
  });
  if (!options.target || !options.topics)
    throw new MetaqError('INVALID_OPTION', 'startMirror needs the options target and topics.');
  for (const topic of options.topics) checkName('topic', topic);
  const target = await openCluster(options.target);
  await target.cluster.close();
  const source = await openCluster(options.source);
  try {
    if (source.id === target.id)
      throw new MetaqError('INVALID_OPTION', 'The source and the target are the same cluster.');
    const { group = `metaq-mirror.${target.id}`, from } = options;
    const consumer = await createConsumer({ ...options.source, group, from });
    const mirror = new Mirror({ ...source, targetId: target.id, target: options.target, consumer, group });
    await mirror.follow(options.topics).catch(async (error) => {
      await mirror.close({ timeoutMs: 0 });
      throw error;
    });
    return mirror;
  } catch (error) {
    await source.cluster.close();
    throw error;
  }
}

interface ConnectedCluster {
  cluster: ClusterClient;
  id: string;
  logger: Logger;
}

interface MirrorContext extends ConnectedCluster {
  targetId: string;
  target: ClientOptions;
  consumer: Consumer;
  group: string;
}

async function openCluster(options: ClientOptions | undefined): Promise<ConnectedCluster> {
  const settings = readClientOptions('startMirror', options, {});
  const cluster = await ClusterClient.open(settings);
  const id = cluster.routes.clusterId;
  if (id !== undefined) return { cluster, id, logger: settings.logger };
  await cluster.close();
  const { address } = cluster.registry;
  throw new MetaqError('BAD_REGISTRY', `No broker has ever started at ${address}. Check the address.`);
}

/** Copies topics between clusters. It owns a consumer of the source and the producers that write to the target. */
export class Mirror implements AsyncDisposable {
  /** The mirror's consumer group in the source cluster, whose lag is the mirror's lag. */
  readonly group: string;
  /** How many messages this mirror has copied. */
  copied = 0;
  readonly #context: MirrorContext;
  readonly #topics = new Set<string>();
  /** A stored batch lists the clusters that its messages have passed, so each such list needs its own producer. */
  readonly #producers = new Map<string, Promise<Producer>>();
  readonly #stalls = new Set<HealthProblem>();
  /** The size of the largest keyed message that the target has taken. */
  #largestAcceptedBytes = 0;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(context: MirrorContext) {
    this.#context = context;
    this.group = context.group;
  }

  /** @internal */
  async follow(patterns: readonly string[]): Promise<void> {
    const { cluster, logger, id } = this.#context;
    const named = patterns.filter((pattern) => !pattern.includes('*'));
    const producer = await this.#producerFor([id]);
    // A topic that the target refuses is reported at startup, and not only when its first message arrives.
    await Promise.all(named.map((topic) => producer.partitions(topic)));
    const matching = (names: readonly string[]): string[] =>
      names.filter((name) => patterns.some((pattern) => matchesPattern(pattern, name)));
    await this.#subscribe([...named, ...matching(await cluster.registry.children(paths.topics))]);
    cluster.registry.watchChildren(paths.topics, (names) => {
      this.#subscribe(matching(names)).catch((error) => {
        if (!this.#closing)
          logger.error({}, `The mirror could not subscribe to a new topic. ${messageOf(error)}`);
      });
    });
  }

  health(): Health {
    return healthOf([...this.#context.consumer.health().problems, ...this.#stalls]);
  }

  /** Commits what has been copied, and leaves the rest to the other mirrors of its group. */
  close(options?: CloseOptions): Promise<void> {
    const { consumer, cluster } = this.#context;
    this.#closing ??= consumer.close(options).finally(() => {
      const producers = Array.from(this.#producers.values(), async (each) =>
        (await each).close({ timeoutMs: 0 }),
      );
      return Promise.allSettled([cluster.close(), ...producers]);
    });
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #subscribe(names: readonly string[]): Promise<void> {
    const fresh = [...new Set(names)].filter((name) => !this.#topics.has(name));
    if (fresh.length === 0) return;
    for (const name of fresh) this.#topics.add(name);
    const options = { maxMessages: MESSAGES_PER_BATCH, deadLetter: false } as const;
    await this.#context.consumer.subscribeBatches(fresh, this.#copy.bind(this), options).catch((error) => {
      for (const name of fresh) this.#topics.delete(name);
      throw error;
    });
  }

  /** A partition's messages are committed only once the target has acknowledged them, and none overtakes another. */
  async #copy(messages: Message[], { signal }: HandlerContext): Promise<void> {
    const { id, targetId } = this.#context;
    const batches: MirrorBatch[] = [];
    for (const message of messages) {
      const passed = clustersPassedBy(message);
      if (passed.includes(targetId)) continue;
      const last = batches.at(-1);
      const knownBytes = last?.largestBytes ?? this.#largestAcceptedBytes;
      if (!last || last.isClosed || (last.passed !== passed && last.passed.join() !== passed.join()))
        batches.push({ passed, messages: [], largestBytes: knownBytes, isClosed: false });
      const batch = batches.at(-1) as MirrorBatch;
      const copy = copyOf(message);
      batch.messages.push(copy);
      // The target may refuse a keyed message that is the largest so far, so no later one may be sent with it.
      batch.isClosed = copy.key !== undefined && (copy.value.bytes?.length ?? 0) > knownBytes;
      if (batch.isClosed) batch.largestBytes = copy.value.bytes?.length ?? 0;
    }
    const { topic, partition } = messages[0] as Message;
    for (const batch of batches) {
      const producer = await this.#producerFor([...batch.passed, id]);
      await this.#send(producer, batch.messages, { topic, partition }, signal);
      this.#largestAcceptedBytes = Math.max(this.#largestAcceptedBytes, batch.largestBytes);
    }
  }

  /** Retries until all are sent. Only failed messages are sent again, so one refusal does not duplicate the others. */
  async #send(
    producer: Producer,
    messages: OutgoingMessage[],
    origin: Pick<Message, 'topic' | 'partition'>,
    signal: AbortSignal,
  ): Promise<void> {
    const stall = { ...origin, reason: '' };
    try {
      for (let left = messages, failures = 1; ; failures++) {
        const error = await producer.sendBatch(origin.topic, left).then(
          () => undefined,
          (failure: unknown) => failure,
        );
        const failed = left.filter((_, at) =>
          error instanceof SendBatchError ? error.results[at] instanceof MetaqError : error !== undefined,
        );
        this.copied += left.length - failed.length;
        if (failed.length === 0) return;
        if (signal.aborted) throw signal.reason;
        left = failed;
        stall.reason = `The target has not taken these messages, and the mirror will try again. ${messageOf(error)}`;
        this.#stalls.add(stall);
        this.#context.logger.warn(origin, stall.reason);
        await sleep(backoffMs(failures, 200, 10_000), { signal });
      }
    } finally {
      this.#stalls.delete(stall);
    }
  }

  #producerFor(via: string[]): Promise<Producer> {
    const key = via.join();
    const producer =
      this.#producers.get(key) ?? createProducer({ ...this.#context.target, selector: 'sticky', via });
    this.#producers.set(key, producer);
    producer.catch(() => this.#producers.delete(key));
    return producer;
  }
}
