import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { isDeadLetterTopic, KeyHistory, parsePartition, partitionName, quote } from '@metaq/common/protocol';
import {
  codecs,
  type DrainNode,
  paths,
  readNode,
  type TopicNode,
  type View,
  type ZNode,
} from '@metaq/common/registry';
import type { DrainState, HostedTopic } from '../cluster/hosted-topic.ts';
import type { TopicListing } from '../cluster/topic-listing.ts';
import type { Term } from '../replication/term.ts';
import type { KeySteward, StewardParts } from './key-steward.ts';
import { groupsOf, unreadBefore } from './unread.ts';

/** Also how long producers have to notice that the partitions are not writable, before they are refused. */
const ROUND_MS = 500;
const MAX_REPORTED = 20;

/** Empties this broker for as long as the registry has a drain node for it, and reports there how far it is. */
export class Drain {
  readonly #parts: StewardParts;
  readonly #listing: TopicListing;
  readonly #steward: KeySteward;
  readonly #path: string;
  readonly #view: View<ZNode | undefined>;
  #term: Term | undefined;
  #node: DrainNode | undefined;
  /** Whether the registry's topics show the present stage. */
  #isListed = false;
  #isRunning = false;

  constructor(parts: StewardParts, listing: TopicListing, steward: KeySteward) {
    this.#parts = parts;
    this.#listing = listing;
    this.#steward = steward;
    this.#path = paths.drain(parts.brokerId);
    this.#view = parts.registry.watchNode(this.#path, (stored) => {
      this.#node = stored && codecs.drain.decode(stored.data, parts.registry.absolute(this.#path));
      this.#wake();
    });
    parts.replication.on('term', (term) => {
      this.#term = term;
      this.#wake();
    });
  }

  /** Resolves once it knows whether the broker is being drained. Await it before the replica can lead. */
  async load(): Promise<void> {
    await this.#view.refresh();
  }

  #wake(): void {
    if (this.#isRunning) return;
    const term = this.#term;
    const { drain } = this.#parts.topics;
    const node = this.#node;
    if (!term || term.signal.aborted) {
      // A follower only keeps up, so that as a leader it never lists the partitions as writable again.
      drain.stage = node?.isDone ? 'retired' : node ? 'closed' : 'open';
      return;
    }
    if (node ? node.isDone && drain.stage === 'retired' : drain.stage === 'open') return;
    this.#isRunning = true;
    void this.#run(term);
  }

  async #run(term: Term): Promise<void> {
    const { logger, asFailure } = this.#parts;
    for (let isSettled = false; !isSettled && !term.signal.aborted; ) {
      try {
        isSettled = await this.#round(term);
      } catch (error) {
        if (!term.signal.aborted) logger.warn({}, `The drain will try again. ${asFailure(error).message}`);
      }
      if (!isSettled) await sleep(ROUND_MS, undefined, { signal: term.signal, ref: false }).catch(() => {});
    }
    this.#isRunning = false;
    this.#wake();
  }

  /** Resolves to whether there is nothing more to do. */
  async #round(term: Term): Promise<boolean> {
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

    const waitingFor: string[] = [];
    for (const topic of topics.all) {
      const obstacles = await this.#obstaclesIn(topic);
      waitingFor.push(...obstacles.map((obstacle) => `Topic ${quote(topic.stored.name)}: ${obstacle}`));
    }
    if (term.signal.aborted) return false;
    const isDone = waitingFor.length === 0;
    // First: whoever sees that the drain is done may stop the broker.
    if (isDone) await this.#enter('retired');
    const next = { ...node, isDone, waitingFor: waitingFor.slice(0, MAX_REPORTED) };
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

  /** Each is looked at only when those before it are gone, since until then the logs may still grow. */
  async #obstaclesIn(topic: HostedTopic): Promise<string[]> {
    const { brokerId, registry, postponements } = this.#parts;
    const { name, partitions } = topic.stored;
    const node = await readNode(registry, paths.topic(name), codecs.topic);
    if (!node) return [];
    const keys = keyObstacle(node.value, brokerId);
    if (keys !== undefined) return [this.#steward.obstacleOf(name) ?? keys];
    const postponed = postponements.flatMap((each) => each.ofDrain(topic) ?? []);
    if (postponed.length > 0) return postponed;

    const ends = Array.from({ length: partitions }, (_, index) => {
      const { seals, startOffset, endOffset } = topic.log(index);
      const end = seals.endOfMessages(endOffset);
      return [partitionName(brokerId, index), end > startOffset ? end : 0] as const;
    });
    // Usually no group reads dead letters, and yet they are messages that nobody has handled.
    const holdsLetters = isDeadLetterTopic(name) && ends.some(([, end]) => end > 0);
    if (holdsLetters && (await groupsOf(registry, name)).length === 0) {
      return ['It has dead letters here. Redrive them and delete the topic, or read it with a group.'];
    }
    const unread = await unreadBefore(registry, name, ends);
    return unread.map(({ group, offsets }) => `Group ${quote(group)} is ${offsets} behind.`);
  }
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
