import { sleep } from '@metaq/common/async';
import {
  A_STRING,
  AN_OBJECT,
  type ClientOptions,
  type CloseOptions,
  Cluster,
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
import type { StoredValue } from '@metaq/common/records';
import { paths } from '@metaq/common/zookeeper';
import { type Consumer, createConsumer, type From, type HandlerContext, type Message } from '@metaq/consumer';
import { clustersPassedBy, storedValueOf } from '@metaq/consumer/records';
import { createProducer, type OutgoingMessage, type Producer, SendBatchError } from '@metaq/producer';

export interface MirrorOptions {
  source?: ClientOptions | undefined;
  target: ClientOptions;
  /** Names, or patterns in which a `*` is any text. A pattern also takes topics that come later. */
  topics: readonly string[];
  /** Mirrors in one group share the work. By default, `metaq-mirror.<the target cluster's id>`. */
  group?: string | undefined;
  /** Where to begin a topic that the group has not read. `'earliest'` by default. */
  from?: From | undefined;
}

/** Messages that are sent together. */
interface Run {
  passed: readonly string[];
  messages: OutgoingMessage[];
  /** Of the keyed messages up to its end. */
  largestBytes: number;
  isClosed: boolean;
}

const MESSAGES_A_BATCH = 5000;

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

interface Source {
  cluster: Cluster;
  id: string;
  logger: Logger;
}

interface MirrorParts extends Source {
  targetId: string;
  target: ClientOptions;
  consumer: Consumer;
  group: string;
}

async function openCluster(options: ClientOptions | undefined): Promise<Source> {
  const settings = readClientOptions('startMirror', options, {});
  const cluster = await Cluster.open(settings);
  const id = cluster.routes.clusterId;
  if (id !== undefined) return { cluster, id, logger: settings.logger };
  await cluster.close();
  throw new MetaqError(
    'BAD_REGISTRY',
    `No broker has ever started at ${cluster.registry.address}. Check the address.`,
  );
}

export class Mirror implements AsyncDisposable {
  /** Its lag is the mirror's. */
  readonly group: string;
  /** How many messages this mirror has copied. */
  copied = 0;
  readonly #parts: MirrorParts;
  readonly #topics = new Set<string>();
  /** A batch names the clusters that its messages have passed, so each such route has its own producer. */
  readonly #producers = new Map<string, Promise<Producer>>();
  readonly #stalls = new Set<HealthProblem>();
  /** The size of the largest keyed message that the target has taken. */
  #takenBytes = 0;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(parts: MirrorParts) {
    this.#parts = parts;
    this.group = parts.group;
  }

  /** @internal */
  async follow(patterns: readonly string[]): Promise<void> {
    const { cluster, logger, id } = this.#parts;
    const named = patterns.filter((pattern) => !pattern.includes('*'));
    const producer = await this.#producerFor([id]);
    // A topic that the target will not take is told now, and not once messages wait.
    await Promise.all(named.map((topic) => producer.partitions(topic)));
    const matching = (names: readonly string[]): string[] =>
      names.filter((name) => patterns.some((pattern) => matchesPattern(pattern, name)));
    await this.#subscribe([...named, ...matching(await cluster.registry.children(paths.topics))]);
    cluster.registry.watchChildren(paths.topics, (names) => {
      this.#subscribe(matching(names)).catch((error) => {
        if (!this.#closing) logger.error({}, `The mirror could not take up a new topic. ${messageOf(error)}`);
      });
    });
  }

  health(): Health {
    return healthOf([...this.#parts.consumer.health().problems, ...this.#stalls]);
  }

  /** Commits what has been copied, and leaves the rest to the other mirrors of its group. */
  close(options?: CloseOptions): Promise<void> {
    this.#closing ??= this.#parts.consumer
      .close(options)
      .finally(() =>
        Promise.allSettled([
          this.#parts.cluster.close(),
          ...Array.from(this.#producers.values(), async (producer) =>
            (await producer).close({ timeoutMs: 0 }),
          ),
        ]),
      );
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #subscribe(names: readonly string[]): Promise<void> {
    const fresh = [...new Set(names)].filter((name) => !this.#topics.has(name));
    if (fresh.length === 0) return;
    for (const name of fresh) this.#topics.add(name);
    await this.#parts.consumer
      .subscribeBatches(fresh, (messages, context) => this.#copy(messages, context), {
        maxMessages: MESSAGES_A_BATCH,
        deadLetter: false,
      })
      .catch((error) => {
        for (const name of fresh) this.#topics.delete(name);
        throw error;
      });
  }

  /** A partition's messages are committed only once the target has acknowledged them, and none overtakes another. */
  async #copy(messages: Message[], { signal }: HandlerContext): Promise<void> {
    const { id, targetId } = this.#parts;
    const runs: Run[] = [];
    for (const message of messages) {
      const passed = clustersPassedBy(message);
      if (passed.includes(targetId)) continue;
      const last = runs.at(-1);
      const knownBytes = last?.largestBytes ?? this.#takenBytes;
      if (!last || last.isClosed || (last.passed !== passed && last.passed.join() !== passed.join()))
        runs.push({ passed, messages: [], largestBytes: knownBytes, isClosed: false });
      const run = runs.at(-1) as Run;
      const copy = outgoing(message);
      run.messages.push(copy);
      // The target may find it too large. What went along with it would then overtake it.
      run.isClosed = copy.key !== undefined && copy.value.bytes.length > knownBytes;
      if (run.isClosed) run.largestBytes = copy.value.bytes.length;
    }
    const { topic, partition } = messages[0] as Message;
    for (const run of runs) {
      const producer = await this.#producerFor([...run.passed, id]);
      await this.#send(producer, run.messages, { topic, partition }, signal);
      this.#takenBytes = Math.max(this.#takenBytes, run.largestBytes);
    }
  }

  /** Only what failed is sent again, so a message that the target refuses does not multiply those around it. */
  async #send(
    producer: Producer,
    messages: OutgoingMessage[],
    place: Pick<Message, 'topic' | 'partition'>,
    signal: AbortSignal,
  ): Promise<void> {
    const stall = { ...place, reason: '' };
    try {
      for (let left = messages, failures = 1; ; failures++) {
        const error = await producer.sendBatch(place.topic, left).then(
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
        this.#parts.logger.warn(place, stall.reason);
        await sleep(backoffMs(failures, 200, 10_000), { signal });
      }
    } finally {
      this.#stalls.delete(stall);
    }
  }

  #producerFor(via: string[]): Promise<Producer> {
    const key = via.join();
    const producer =
      this.#producers.get(key) ?? createProducer({ ...this.#parts.target, selector: 'sticky', via });
    this.#producers.set(key, producer);
    producer.catch(() => this.#producers.delete(key));
    return producer;
  }
}

function outgoing(message: Message): OutgoingMessage & { value: StoredValue } {
  const { id, key, tag, headers } = message;
  return {
    id,
    key,
    tag,
    headers: Object.keys(headers).length > 0 ? headers : undefined,
    value: storedValueOf(message),
  };
}
