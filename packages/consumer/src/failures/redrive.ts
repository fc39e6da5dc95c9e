import type { Logger } from '@metaq/common/protocol';
import { readLetterOrigin } from '@metaq/common/records';
import { type RedriveRange, redriveKeyOf, type ZooKeeperSession } from '@metaq/common/zookeeper';
import type { ConsumerEventReporter } from '../events.ts';
import { DetachedMessage } from '../messages/detached-message.ts';
import type { Message } from '../messages/message.ts';
import { DeliveryTask } from '../partition/delivery-task.ts';
import { PartitionProgress } from '../partition/progress.ts';
import { PartitionReader } from '../partition/reader.ts';
import type { TaskSource } from '../partition/runner-extensions.ts';
import { describePartition, topicPartitionOf } from '../topic-partition.ts';
import { originalMessageOf } from './dead-letter.ts';
import { RedriveProgressCommitter } from './redrive-committer.ts';

export interface PartitionRedriveOptions {
  group: string;
  session: ZooKeeperSession;
  events: ConsumerEventReporter;
  logger: Logger;
  onClose(): void;
}

/** The range of dead letters that is being read. Its reader has a progress of its own, in dead-letter offsets. */
interface OpenRange {
  range: RedriveRange;
  reader: PartitionReader;
  /** The messages whose dead letters were read last, oldest first. */
  seen: Set<string>;
}

const REMEMBERED_MESSAGES = 20_000;

/**
 * A second source of a partition's messages: it reads their dead letters back, in the ranges that `metaq groups
 * redrive` has asked for. Nothing is copied to the topic, so no other group sees them again.
 */
export class DeadLetterRedriveSource implements TaskSource {
  /** The reader of the partition that the dead letters came from. */
  readonly #origin: PartitionReader;
  readonly #options: PartitionRedriveOptions;
  readonly #committer: RedriveProgressCommitter;
  #ranges: readonly RedriveRange[] | undefined;
  #open: OpenRange | undefined;

  constructor(origin: PartitionReader, options: PartitionRedriveOptions) {
    this.#origin = origin;
    this.#options = options;
    this.#committer = new RedriveProgressCommitter(origin.claim, { ...options, onChange: origin.wake });
  }

  get reader(): PartitionReader | undefined {
    return this.#open?.reader;
  }

  get isDue(): boolean {
    return this.#open !== undefined || this.#dueRange() !== undefined;
  }

  /** Whether it is known that no dead letter is due. */
  get isIdle(): boolean {
    return this.#ranges?.length === 0 || (this.#committer.isLoaded && !this.isDue);
  }

  get problem(): string | undefined {
    const reason = this.reader?.problem ?? this.#committer.problem;
    return reason && `Its dead letters cannot be delivered again yet. ${reason}`;
  }

  setRanges(ranges: readonly RedriveRange[]): void {
    this.#ranges = ranges;
    if (this.#open) {
      // A range that is cancelled ends with the dead letters that are in flight.
      const { range, reader } = this.#open;
      const end = ranges.find((other) => redriveKeyOf(other) === redriveKeyOf(range))?.end ?? range.end;
      this.#open.range = { ...range, end: Math.min(range.end, Math.max(end, reader.progress.readOffset)) };
    }
    if (ranges.length > 0 && !this.#committer.isLoaded) this.#committer.load();
    else this.#origin.wake();
  }

  read(limit: number): DeliveryTask | undefined {
    for (let open = this.#open ?? this.#openNext(); open; open = this.#openNext()) {
      const { range, reader } = open;
      const letters = reader.readBatch(limit, range.end, (letter) => this.#isWanted(letter, open));
      const messages = letters.map((letter) => new DetachedMessage(originalMessageOf(letter), letter.offset));
      if (messages.length > 0) return new DeliveryTask(reader, messages, true);
      // The range stays open while a transaction that may still abort holds any of it.
      if (reader.progress.commit().offsets.offset < range.end) return undefined;
      this.rewind();
    }
    return undefined;
  }

  commit(): void {
    if (this.#open) this.#committer.add(this.#open.range, this.#open.reader.progress.commit().offsets);
  }

  rewind(): void {
    const { reader } = this;
    this.commit();
    this.#open = undefined;
    // Another reader will deliver the unfinished messages, so no transaction may commit them from this one.
    reader?.progress.seek(reader.progress.finishedOffset);
    reader?.stop();
  }

  close(): void {
    this.rewind();
    this.#ranges = [];
    this.#committer.close();
    this.#options.onClose();
  }

  #dueRange(): RedriveRange | undefined {
    if (!this.#committer.isLoaded) return undefined;
    return this.#ranges?.find((range) => this.#committer.finishedIn(range).offset < range.end);
  }

  #openNext(): OpenRange | undefined {
    const range = this.#committer.isInDoubt ? undefined : this.#dueRange();
    if (!range) return undefined;
    const { claim, options } = this.#origin;
    const letters = topicPartitionOf(range);
    const progress = new PartitionProgress(describePartition(letters), this.#committer.finishedIn(range));
    const node = claim.node && this.#committer.nodeOf(range, progress);
    const reader = new PartitionReader(
      { ...letters, epoch: claim.epoch, lease: claim.lease, progress, node },
      {
        fetcher: options.fetcher,
        clusterId: options.clusterId,
        ackConflict: options.ackConflict,
        encoding: options.encoding,
        source: { topicId: range.topicId, lettersOf: claim.topic },
        onGap: (gap) => this.#options.events.emit('gap', { ...letters, ...gap }),
      },
    );
    reader.attach({ wake: this.#origin.wake });
    this.#open = { range, reader, seen: new Set() };
    return this.#open;
  }

  /** A dead letter that was written outside a transaction may have a duplicate close behind it, which is skipped. */
  #isWanted(letter: Message, { range, seen }: OpenRange): boolean {
    const { topic, partition } = this.#origin.claim;
    const origin = readLetterOrigin(letter.headers);
    if (origin?.group !== this.#options.group || origin.topic !== topic) return false;
    // The timestamp tells apart the messages of a topic that was deleted and created again.
    const identity = `${origin.offset}@${origin.timestamp}`;
    if (origin.partition !== (range.origin ?? partition) || seen.has(identity)) return false;
    if (seen.size === 2 * REMEMBERED_MESSAGES)
      for (const old of [...seen].slice(0, REMEMBERED_MESSAGES)) seen.delete(old);
    seen.add(identity);
    return true;
  }
}
