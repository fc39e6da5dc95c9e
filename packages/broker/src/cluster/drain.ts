import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { KeyHistory, parsePartition, partitionName, quote } from '@metaq/common/protocol';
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
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { DrainState, HostedTopic } from '../topics/hosted-topic.ts';
import type { TopicListing } from '../topics/topic-listing.ts';
import { groupPositions } from './keys/group-positions.ts';
import type { KeyMigrator, KeyMigratorOptions } from './keys/key-migrator.ts';

/** Also how long producers have to notice that the partitions are not writable, before they are refused. */
const ROUND_MS = 500;
const MAX_REPORTED = 20;

/** What one topic still has on this broker. */
interface Remainder {
  topic: string;
  /** A sentence for each thing that the drain must wait for. */
  obstacles: string[];
  messages: number;
  /** All of `messages` if the topic has no group, and otherwise 0. */
  unread: number;
}

/** Empties this broker for as long as the registry has a drain node for it, and reports there how far it is. */
export class Drain {
  readonly #parts: KeyMigratorOptions;
  readonly #listing: TopicListing;
  readonly #migrator: KeyMigrator;
  readonly #path: string;
  readonly #view: WatchedValue<ZNode | undefined>;
  #leaderEpoch: LeaderEpoch | undefined;
  #node: DrainNode | undefined;
  /** Whether the registry's topics show the present stage. */
  #isListed = false;
  #isRunning = false;

  constructor(parts: KeyMigratorOptions, listing: TopicListing, migrator: KeyMigrator) {
    this.#parts = parts;
    this.#listing = listing;
    this.#migrator = migrator;
    this.#path = paths.drain(parts.brokerId);
    this.#view = parts.registry.watchNode(this.#path, (stored) => {
      this.#node = stored && codecs.drain.decode(stored.data, parts.registry.absolute(this.#path));
      this.#wake();
    });
    parts.replication.on('leading', (leaderEpoch) => {
      this.#leaderEpoch = leaderEpoch;
      this.#wake();
    });
  }

  /** Resolves once it knows whether the broker is being drained. Await it before the replica can lead. */
  async load(): Promise<void> {
    await this.#view.refresh();
  }

  #wake(): void {
    if (this.#isRunning) return;
    const leaderEpoch = this.#leaderEpoch;
    const { drain } = this.#parts.topics;
    const node = this.#node;
    if (!leaderEpoch || leaderEpoch.signal.aborted) {
      // A follower only keeps up, so that as a leader it never lists the partitions as writable again.
      drain.stage = node?.isDone ? 'retired' : node ? 'closed' : 'open';
      return;
    }
    if (node ? node.isDone && drain.stage === 'retired' : drain.stage === 'open') return;
    this.#isRunning = true;
    void this.#run(leaderEpoch);
  }

  async #run(leaderEpoch: LeaderEpoch): Promise<void> {
    const { logger, asFailure } = this.#parts;
    for (let isSettled = false; !isSettled && !leaderEpoch.signal.aborted; ) {
      try {
        isSettled = await this.#round(leaderEpoch);
      } catch (error) {
        if (!leaderEpoch.signal.aborted)
          logger.warn({}, `The drain will try again. ${asFailure(error).message}`);
      }
      if (!isSettled)
        await sleep(ROUND_MS, undefined, { signal: leaderEpoch.signal, ref: false }).catch(() => {});
    }
    this.#isRunning = false;
    this.#wake();
  }

  /** Resolves to whether there is nothing more to do. */
  async #round(leaderEpoch: LeaderEpoch): Promise<boolean> {
    const { registry, topics, logger } = this.#parts;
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

    const remainders: Remainder[] = [];
    for (const topic of topics.all) remainders.push(await this.#remainderOf(topic, node));
    if (leaderEpoch.signal.aborted) return false;
    const next = progressOf(node, remainders);
    const { isDone } = next;
    // First: whoever sees that the drain is done may stop the broker.
    if (isDone) await this.#enter('retired');
    if (isDeepStrictEqual(next, node)) return false;
    await registry.write(this.#path, codecs.drain.encode(next), stored.version);
    await this.#view.refresh();
    if (isDone) logger.info({}, 'The broker has been drained, and can be stopped');
    return isDone;
  }

  async #enter(stage: DrainState['stage']): Promise<void> {
    const { drain } = this.#parts.topics;
    if (stage === drain.stage && this.#isListed) return;
    drain.stage = stage;
    this.#isListed = false;
    await this.#listing.relist();
    this.#isListed = true;
  }

  /** Each obstacle is looked at only when those before it are gone, since until then the logs may still grow. */
  async #remainderOf(topic: HostedTopic, { acceptsLoss }: DrainNode): Promise<Remainder> {
    const { brokerId, registry, staging } = this.#parts;
    const { name, partitions } = topic.stored;
    const node = await readNode(registry, paths.topic(name), codecs.topic);
    const uncounted = { topic: name, messages: 0, unread: 0 };
    const keys = node && keyObstacle(node.value, brokerId);
    if (keys !== undefined) return { ...uncounted, obstacles: [this.#migrator.obstacleOf(name) ?? keys] };
    const postponed = [staging.drainBlocker(topic) ?? []].flat();
    if (postponed.length > 0) return { ...uncounted, obstacles: postponed };

    const logs = Array.from({ length: partitions }, (_, index) => topic.log(index));
    let messages = 0;
    for (const log of logs) messages += log.countMessages(log.startOffset, log.endOffset);
    const partitionNames = logs.map((_, index) => partitionName(brokerId, index));
    const positions = messages > 0 ? await groupPositions(registry, name, partitionNames) : [];
    if (messages > 0 && positions.length === 0) {
      // A dead letter is work that is still to be done, so the drain waits for somebody to do it.
      const letters =
        `It has dead letters here, ${messages} in all. Redrive them and delete the topic, read it with a group, or ` +
        'give them up with --accept-data-loss.';
      const obstacles = isDeadLetterTopic(name) && !acceptsLoss ? [letters] : [];
      return { topic: name, obstacles, messages, unread: messages };
    }
    const obstacles = positions.flatMap(({ group, offsets }) => {
      const lag = logs.reduce(
        (sum, log, index) => sum + log.countMessages(offsets[index] ?? 0, log.endOffset),
        0,
      );
      return lag > 0 ? `Group ${quote(group)} is ${lag} behind.` : [];
    });
    return { topic: name, obstacles, messages, unread: 0 };
  }
}

/** The drain ends when nothing is in its way, and messages that no group has read have an operator's consent to leave. */
function progressOf({ leaving: _, ...node }: DrainNode, remainders: readonly Remainder[]): DrainNode {
  const about = (topic: string, sentence: string): string => `Topic ${quote(topic)}: ${sentence}`;
  const obstacles = remainders.flatMap(({ topic, obstacles }) => obstacles.map((each) => about(topic, each)));
  if (obstacles.length > 0) return { ...node, isDone: false, waitingFor: obstacles.slice(0, MAX_REPORTED) };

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

/** Why keyed messages may still come to the broker. */
function keyObstacle({ brokers, keys }: TopicNode, brokerId: number): string | undefined {
  if (brokers[brokerId]?.writable) return 'Its partitions are still listed as writable.';
  if (!keys) return undefined;
  const { latest, unsealed } = KeyHistory.of(keys);
  const holders = [...unsealed, ...latest.runs.map(([owner]) => owner)];
  if (!holders.some((partition) => parsePartition(partition).brokerId === brokerId)) return undefined;
  const [giver] = unsealed;
  return giver ? `Partition ${giver} has not sealed.` : 'No other broker has taken its keys.';
}
