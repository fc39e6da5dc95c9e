import type { FetchBuffer, TransactionalOffsets } from '@metaq/common/client';
import { type Partition, parsePartition } from '@metaq/common/protocol';
import { readLetterOrigin } from '@metaq/common/records';
import { type RedriveRange, redriveKeyOf } from '@metaq/common/zookeeper';
import type { Events } from '../events.ts';
import { messageOfLetter } from '../failures/dead-letter.ts';
import type { RedriveProgress } from '../failures/redrive-committer.ts';
import { Cursor } from '../messages/cursor.ts';
import { KeptMessage } from '../messages/message-copy.ts';
import { Errand } from '../partition/delivery-task.ts';
import type { PartitionReader } from '../partition/reader.ts';
import { Acknowledgements } from '../partition/transaction-commits.ts';
import { ClaimKeeper } from '../reading/claim-keeper.ts';
import { placeOf } from '../topic-partition.ts';

export interface PassHost {
  group: string;
  /** Of the partition that the letters came from. */
  reader: PartitionReader;
  progress: RedriveProgress;
  events: Events;
  onData(): void;
}

const REMEMBERED_LETTERS = 20_000;

/** One reading of a run of dead letters. It counts in the letters' own offsets, also toward transactions. */
export class RedrivePass {
  readonly topic: string;
  readonly partition: Partition;
  readonly acknowledgements: Acknowledgements;
  readonly #host: PassHost;
  readonly #key: string;
  readonly #feed: FetchBuffer;
  readonly #cursor: Cursor;
  /** Oldest first. */
  readonly #unfinished = new Set<Errand>();
  /** An owner that dies between a dead letter and its commit leaves two letters for one message, close together. */
  #seen = new Set<string>();
  #seenBefore = new Set<string>();
  #run: RedriveRange;
  #keeper: ClaimKeeper;
  #isClosed = false;

  constructor(run: RedriveRange, offset: number, host: PassHost) {
    const { keeper, fetcher, claim } = host.reader;
    const source = { topicId: run.topicId, ...parsePartition(run.partition), lettersOf: claim.topic };
    this.topic = run.topic;
    this.partition = run.partition;
    this.#host = host;
    this.#run = run;
    this.#key = redriveKeyOf(run);
    this.#feed = fetcher.open(source, offset, {
      onData: () => host.onData(),
      onDrop: () => this.#cursor.forgetBatch(),
      onError() {},
    });
    this.#cursor = new Cursor(placeOf(run), this.#feed, offset, (gap) =>
      host.events.emit('gap', { ...placeOf(run), ...gap }),
    );
    this.acknowledgements = new Acknowledgements(this, host.progress.nodeOf(this.#key));
    this.#keeper = new ClaimKeeper(this, keeper.clusterId, keeper.obstacle);
  }

  get finishedOffset(): number {
    for (const errand of this.#unfinished) if (!errand.isFinished) return errand.storedOffset;
    return Math.min(this.#cursor.offset, this.#run.end);
  }

  /** Transactions have committed all letters below it. */
  get acknowledgedOffset(): number {
    return this.acknowledgements.offset;
  }

  /** Whether every letter is finished, and none is held by a transaction that may yet abort. */
  get isDone(): boolean {
    return this.#unfinished.size === 0 && this.acknowledgements.committableOffset >= this.#run.end;
  }

  get problem(): string | undefined {
    return this.#feed.error?.message;
  }

  /** Up to `limit` letters, if any have been fetched, as the messages that they were. */
  take(limit: number): Errand | undefined {
    const { group, reader } = this.#host;
    const { end, origin: partition = reader.claim.partition } = this.#run;
    const messages: KeptMessage[] = [];
    while (messages.length < limit && this.#cursor.offset < end) {
      const letter = this.#cursor.next();
      if (!letter || letter.offset >= end) break;
      const origin = readLetterOrigin(letter.headers);
      if (origin?.group !== group || origin.topic !== reader.claim.topic || origin.partition !== partition)
        continue;
      // Letters outlive their topic, and one that is made again has the same offsets.
      if (!this.#isNew(`${origin.offset}@${origin.timestamp}`)) continue;
      messages.push(new KeptMessage(messageOfLetter(letter, origin), letter.offset));
    }
    if (messages.length === 0) return undefined;
    const errand = new Errand(messages, { floor: reader.offset, pass: this });
    this.#unfinished.add(errand);
    return errand;
  }

  /** What `tx.ack` finds behind the message. */
  keeperOf({ storedOffset }: KeptMessage): TransactionalOffsets {
    return this.#keeper.at(storedOffset);
  }

  /** A call has failed. Whatever still runs of it can no longer commit its letters. */
  disown(): void {
    this.#keeper = this.#keeper.replace();
    this.acknowledgements.onFailure();
  }

  finish(errand: Errand): void {
    this.#unfinished.delete(errand);
    this.noteProgress();
  }

  noteProgress(): void {
    if (!this.#isClosed) this.#host.progress.advance(this.#key, this.acknowledgements.committableOffset);
  }

  /** A redrive that is cancelled ends with the letters that have been taken. */
  shorten(runs: readonly RedriveRange[]): void {
    const run = this.#run;
    const end = runs.find((other) => redriveKeyOf(other) === this.#key)?.end ?? run.end;
    this.#run = { ...run, end: Math.min(run.end, Math.max(end, this.#cursor.offset)) };
  }

  /** What is unfinished will come again in another pass, so no transaction can commit it from this one. */
  close(): void {
    this.#isClosed = true;
    this.#feed.close();
    this.#keeper.replace();
    this.acknowledgements.onSeek();
  }

  #isNew(identity: string): boolean {
    if (this.#seen.has(identity) || this.#seenBefore.has(identity)) return false;
    if (this.#seen.size === REMEMBERED_LETTERS) [this.#seenBefore, this.#seen] = [this.#seen, new Set()];
    this.#seen.add(identity);
    return true;
  }
}
