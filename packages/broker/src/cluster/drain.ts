import { isDeepStrictEqual } from 'node:util';
import { CoalescedTask, sleepUnlessAborted } from '@metaq/common/async';
import {
  KeyOwnershipHistory,
  numberedCountOn,
  parsePartition,
  partitionName,
  quote,
} from '@metaq/common/protocol';
import { isDeadLetterTopic } from '@metaq/common/records';
import {
  codecs,
  type DrainNode,
  type LeavingMessages,
  paths,
  readNode,
  type TopicNode,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { groupPositions, kafkaGroupsReading } from '../topics/group-positions.ts';
import type { DrainState, HostedTopic } from '../topics/hosted-topic.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';
import type { KeyMigrator, KeyMigratorOptions } from './keys/key-migrator.ts';

type DrainOptions = KeyMigratorOptions & { listing: HostedTopicSync; migrator: KeyMigrator };

/** The pause between two checks. Producers also get this long to notice the drain before their sends are refused. */
const ROUND_MS = 500;
const MAX_REPORTED = 20;

/** What still remains of one topic on this broker. */
interface TopicRemainder {
  topic: string;
  /** Each blocker is a sentence that tells the operator what the drain is waiting for. */
  blockers: string[];
  messages: number;
  /** Equals `messages` if no group reads the topic, and is 0 otherwise. */
  unread: number;
}

/**
 * Takes this broker out of service while ZooKeeper has a drain node for it: it stops writes to its partitions, and
 * waits until their keys have moved and the groups have read their messages. It reports its progress in that node.
 */
export class BrokerDrain {
  readonly #options: DrainOptions;
  readonly #path: string;
  readonly #view: WatchedValue<ZNode | undefined>;
  readonly #task = new CoalescedTask(() => this.#run());
  #node: DrainNode | undefined;
  /** Whether the topics' nodes in ZooKeeper show the current stage of the drain. */
  #isListed = false;

  constructor(options: DrainOptions) {
    this.#options = options;
    this.#path = paths.drain(options.brokerId);
    this.#view = options.registry.watchNode(this.#path, (stored) => {
      this.#node = stored && codecs.drain.decode(stored.data, options.registry.absolute(this.#path));
      void this.#task.run();
    });
    options.replication.on('leading', () => void this.#task.run());
  }

  /** Resolves once the drain node has been read. Await it before the replica can lead. */
  async load(): Promise<void> {
    await this.#view.refresh();
    await this.#task.idle();
  }

  async #run(): Promise<void> {
    const { replication, topics, logger, asFailure } = this.#options;
    const { drain } = topics;
    const node = this.#node;
    const signal = replication.activeEpoch?.signal;
    if (!signal) {
      // A follower only tracks the stage, so that it does not list the partitions as writable when it takes over.
      topics.setDrainStage(node?.isDone ? 'retired' : node ? 'closed' : 'open');
      return;
    }
    if (node ? node.isDone && drain.stage === 'retired' : drain.stage === 'open') return;
    while (!signal.aborted) {
      try {
        if (await this.#round(signal)) return;
      } catch (error) {
        if (!signal.aborted) logger.warn({}, `The drain will try again. ${asFailure(error).message}`);
      }
      await sleepUnlessAborted(ROUND_MS, { signal, ref: false });
    }
    // The replica has stopped leading, so the next run sets the stage as a follower does.
    void this.#task.run();
  }

  /** Checks the drain's progress once, and resolves to whether there is nothing more to do. */
  async #round(signal: AbortSignal): Promise<boolean> {
    const { registry, topics, logger } = this.#options;
    const stored = await this.#view.refresh();
    const node = this.#node;
    if (!stored || !node || node.isDone) {
      await this.#enter(node ? 'retired' : 'open');
      return true;
    }
    const wasOpen = topics.drain.stage === 'open';
    await this.#enter(wasOpen ? 'closing' : 'closed');
    if (wasOpen) {
      logger.info({}, 'The broker is being drained');
      return false;
    }

    const remainders: TopicRemainder[] = [];
    for (const topic of topics.all) remainders.push(await this.#remainderOf(topic, node));
    if (signal.aborted) return false;
    const next = progressOf(node, remainders);
    const { isDone } = next;
    // The stage changes before the node does, because anyone who sees that the drain is done may stop the broker.
    if (isDone) await this.#enter('retired');
    if (isDeepStrictEqual(next, node)) return false;
    await registry.write(this.#path, codecs.drain.encode(next), stored.version);
    await this.#view.refresh();
    if (isDone) logger.info({}, 'The broker has been drained, and can be stopped');
    return isDone;
  }

  async #enter(stage: DrainState['stage']): Promise<void> {
    const { topics, listing } = this.#options;
    if (stage === topics.drain.stage && this.#isListed) return;
    topics.setDrainStage(stage);
    this.#isListed = false;
    await listing.relist();
    this.#isListed = true;
  }

  /**
   * Finds what blocks the drain of a topic. Messages are counted last, since the logs grow until keys and staging are
   * done.
   */
  async #remainderOf(topic: HostedTopic, { acceptsLoss }: DrainNode): Promise<TopicRemainder> {
    const { brokerId, registry, staging, migrator } = this.#options;
    const { name } = topic.stored;
    const node = await readNode(registry, paths.topic(name), codecs.topic);
    const uncounted = { topic: name, messages: 0, unread: 0 };
    const keys = node && keyBlocker(node.value, brokerId);
    if (keys !== undefined) return { ...uncounted, blockers: [migrator.blockerOf(name) ?? keys] };
    const staged = staging.drainBlocker(topic);
    if (staged !== undefined) return { ...uncounted, blockers: [staged] };

    const { logs } = topic;
    let messages = 0;
    for (const log of logs) messages += log.countMessages(log.startOffset, log.endOffset);
    const partitionNames = logs.map((_, index) => partitionName(brokerId, index));
    const positions = messages > 0 ? await groupPositions(registry, name, partitionNames) : [];
    if (messages > 0 && positions.length === 0) {
      // A dead letter is work that is still to be done, so the drain waits for somebody to do it.
      const letters =
        `It has dead letters here, ${messages} in all. Redrive them and delete the topic, read it with a group, or ` +
        'give them up with --accept-data-loss.';
      const blockers = isDeadLetterTopic(name) && !acceptsLoss ? [letters] : [];
      return { topic: name, blockers, messages, unread: messages };
    }
    const lags = positions.flatMap(({ group, offsets }) => {
      let lag = 0;
      for (const [at, log] of logs.entries()) lag += log.countMessages(offsets[at] ?? 0, log.endOffset);
      return lag > 0 ? `Group ${quote(group)} is ${lag} behind.` : [];
    });
    // New partitions will take the numbers of these, and a running Kafka consumer would skip to its old offsets in them.
    const running = lags.length > 0 || topic.isEmpty ? [] : await kafkaGroupsReading(registry, name);
    const stops = running.map(
      (group) => `Group ${quote(group)} has caught up. Stop its Kafka consumers until the drain has ended.`,
    );
    return { topic: name, blockers: [...lags, ...stops], messages, unread: 0 };
  }
}

/** The drain is done when nothing blocks it, and the operator has agreed to give up any messages that no group reads. */
function progressOf({ leaving: _, ...node }: DrainNode, remainders: readonly TopicRemainder[]): DrainNode {
  const about = (topic: string, sentence: string): string => `Topic ${quote(topic)}: ${sentence}`;
  const blockers = remainders.flatMap(({ topic, blockers }) => blockers.map((each) => about(topic, each)));
  if (blockers.length > 0) return { ...node, isDone: false, waitingFor: blockers.slice(0, MAX_REPORTED) };

  const unreadTopics = remainders.filter(({ unread }) => unread > 0).sort((a, b) => b.unread - a.unread);
  const leaving: LeavingMessages = {
    messages: remainders.reduce((sum, { messages }) => sum + messages, 0),
    unread: unreadTopics.reduce((sum, { unread }) => sum + unread, 0),
    topics: unreadTopics.slice(0, MAX_REPORTED).map(({ topic, unread }) => ({ topic, unread })),
  };
  const waitingFor = node.acceptsLoss
    ? []
    : leaving.topics.map(({ topic, unread }) =>
        about(topic, `No group reads it, and ${unread} of its messages are here.`),
      );
  return { ...node, isDone: waitingFor.length === 0, waitingFor, leaving };
}

/** Returns the reason why keyed messages may still be sent to the broker, if there is one. */
function keyBlocker({ brokers, keys, numbering }: TopicNode, brokerId: number): string | undefined {
  if (numbering?.isFixed && numberedCountOn(numbering, brokerId) > 0)
    return 'It is fixed, so its keys cannot leave. Delete it, or cancel the drain.';
  if (brokers[brokerId]?.writable) return 'Its partitions are still listed as writable.';
  if (!keys) return undefined;
  const { latest, unsealed } = KeyOwnershipHistory.of(keys);
  const holders = [...unsealed, ...latest.runs.map(([owner]) => owner)];
  if (!holders.some((partition) => parsePartition(partition).brokerId === brokerId)) return undefined;
  const [source] = unsealed;
  return source ? `Partition ${source} has not sealed.` : 'No other broker has taken its keys.';
}
