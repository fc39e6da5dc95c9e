import { type Logger, partitionName } from '@metaq/common/protocol';
import { type Registry, repeatIfLost } from '@metaq/common/registry';
import { groupPositions } from '../keys/group-positions.ts';
import { inParallel } from '../log/in-parallel.ts';
import { offsetAfterLosses } from '../log/lost-offsets.ts';
import { markerBatch } from '../log/marker-batch.ts';
import type { PartitionLog } from '../log/partition-log.ts';
import type { Term } from '../replication/term.ts';
import type { HostedTopics } from './hosted-topics.ts';

/** Readers that were running come back within seconds. A later position past the end is more likely a mistake. */
const READERS_RETURN_MS = 60_000;
const PARALLEL_TOPICS = 16;

/**
 * Finds messages that a broker without replicas has lost although its folder shows no sign of them, by readers that
 * have read past the end of a log. That happens after damage together with a power cut, and after the restore of a
 * snapshot from the broker's last second. It exists only in a run that follows an unclean stop.
 */
export class LostTails {
  readonly #logger: Logger;
  readonly #untilMs = performance.now() + READERS_RETURN_MS;
  /** Each log is moved on by a reader once, so that no reader can use up its offsets. */
  readonly #moved = new WeakSet<PartitionLog>();

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Makes each log that ends below a group's offset owe a gap. Call it before the broker can lead. */
  async askGroups(registry: Registry, brokerId: number, topics: HostedTopics): Promise<void> {
    await inParallel(topics.all, PARALLEL_TOPICS, async (topic) => {
      const { name, partitions } = topic.stored;
      const names = Array.from({ length: partitions }, (_, index) => partitionName(brokerId, index));
      const groups = await repeatIfLost(() => groupPositions(registry, name, names));
      for (const index of names.keys()) {
        const log = topic.log(index);
        const position = groups.reduce((most, { offsets }) => Math.max(most, offsets[index] ?? 0), 0);
        log.floorOffset = this.#offsetAfter(log, position) ?? log.floorOffset;
      }
    });
  }

  /** For a fetch at `position`, which lies past the end of `log`. It appends a gap if that shows a loss. */
  onFetchPastEnd(term: Term, log: PartitionLog, position: number): void {
    if (performance.now() > this.#untilMs || this.#moved.has(log)) return;
    const nextOffset = this.#offsetAfter(log, position);
    if (nextOffset === undefined) return;
    term.append(log, markerBatch('gap', { span: nextOffset - log.endOffset, reason: 'damage' }));
    this.#moved.add(log);
  }

  #offsetAfter(log: PartitionLog, position: number): number | undefined {
    const knownEnd = Math.max(log.endOffset, log.floorOffset);
    const nextOffset = offsetAfterLosses(knownEnd, [{ baseOffset: position - 1 }]);
    if (nextOffset === knownEnd) return undefined;
    this.#logger.error(
      { partition: log.key, fromOffset: log.endOffset, toOffset: nextOffset, position },
      'A reader has read past the end of this log, so its last messages are lost. Consumers are told of a gap',
    );
    return nextOffset;
  }
}
