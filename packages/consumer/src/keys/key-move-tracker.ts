import { clearInterval, setInterval } from '@metaq/common/async';
import type { ClusterClient } from '@metaq/common/client';
import { KeyOwnershipHistory, type Logger, type Partition, quote } from '@metaq/common/protocol';
import { codecs, paths, type WatchedValue, type ZNode } from '@metaq/common/zookeeper';
import type { TopicPartition } from '../topic-partition.ts';

/** Says whose progress counts: a group's committed offsets, or the finished offsets of a consumer without a group. */
export type ProgressSource =
  { group: string } | { finishedOffset(topicPartition: TopicPartition): number | undefined };

interface WatchedOffset {
  offset: number;
  /** The watch on the offset node stays open until the offset has reached `wanted`. */
  watch: WatchedValue<ZNode | undefined> | undefined;
  wanted: number;
}

/** A consumer's own progress is polled at this interval, so that finishing a message costs nothing more. */
const OWN_PROGRESS_MS = 20;

/**
 * When keys move between partitions, this tells a consumer's readers whether a key's former partition has been consumed
 * far enough. It owns the watches on the group's offsets there, and wakes the readers that wait.
 */
export class KeyMoveTracker {
  readonly #cluster: ClusterClient;
  readonly #progress: ProgressSource;
  readonly #logger: Logger;
  readonly #waiters = new Set<() => void>();
  /** The committed offsets that readers have asked about, by topic id and partition. */
  readonly #committed = new Map<string, WatchedOffset>();
  readonly #warnedTopics = new Set<string>();
  #timer: NodeJS.Timeout | undefined;

  constructor(cluster: ClusterClient, progress: ProgressSource, logger: Logger) {
    this.#cluster = cluster;
    this.#progress = progress;
    this.#logger = logger;
    cluster.on('change', this.#wake);
  }

  /** Returns the topic's key layout as it was last read. A watch brings a later one, and wakes the waiters. */
  historyFor(topic: string, generation: number): KeyOwnershipHistory | undefined {
    const keys = this.#cluster.routes.topic(topic)?.keys;
    const history = keys && KeyOwnershipHistory.of(keys);
    if (history && generation <= history.folded && !this.#warnedTopics.has(topic)) {
      this.#warnedTopics.add(topic);
      const text = `Some messages of ${quote(topic)} are older than its key layout remembers. Their keys may come out of order.`;
      this.#logger.warn({ topic, generation }, text);
    }
    return history;
  }

  hasReached(topic: string, partition: Partition, offset: number): boolean {
    const route = this.#cluster.routes.topic(topic);
    if (!route) return false;
    if (offset === 0 || !route.readable.includes(partition)) return true;
    if (offset === Number.POSITIVE_INFINITY) return false;
    const progress = this.#progress;
    if ('finishedOffset' in progress) return (progress.finishedOffset({ topic, partition }) ?? 0) >= offset;

    const key = `${route.id} ${partition}`;
    const committed = this.#committed.get(key) ?? { offset: 0, watch: undefined, wanted: 0 };
    this.#committed.set(key, committed);
    if (committed.offset >= offset) return true;
    committed.wanted = Math.max(committed.wanted, offset);
    committed.watch ??= this.#follow(paths.offset(progress.group, topic, partition), committed);
    return false;
  }

  /** `waiter` is called whenever an answer may have changed, until it is removed. */
  addWaiter(waiter: () => void): void {
    this.#waiters.add(waiter);
    if ('finishedOffset' in this.#progress) this.#timer ??= setInterval(this.#wake, OWN_PROGRESS_MS).unref();
  }

  removeWaiter(waiter: () => void): void {
    this.#waiters.delete(waiter);
    if (this.#waiters.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** Call this if the tracker ends before its cluster connection does. */
  close(): void {
    this.#cluster.off('change', this.#wake);
  }

  #follow(path: string, committed: WatchedOffset): WatchedValue<ZNode | undefined> {
    const { registry } = this.#cluster;
    return registry.watchNode(path, (node) => {
      committed.offset = node ? codecs.offset.decode(node.data, registry.absolute(path)) : 0;
      if (committed.offset >= committed.wanted) {
        committed.watch?.close();
        committed.watch = undefined;
      }
      this.#wake();
    });
  }

  readonly #wake = (): void => {
    for (const waiter of [...this.#waiters]) if (this.#waiters.has(waiter)) waiter();
  };
}
