import type { Feed, Fetcher, OffsetKeeper } from '@metaq/common/client';
import { type Logger, messageOf, parsePartition, readLetterOrigin } from '@metaq/common/protocol';
import {
  codecs,
  type RedrivenNode,
  type RedriveRun,
  readNode,
  redriveKeyOf,
  repeatIfLost,
  type Session,
} from '@metaq/common/registry';
import { KeptMessage } from '../delivery/kept-message.ts';
import type { Events } from '../events.ts';
import { Loop } from '../loop.ts';
import { Cursor } from '../reading/cursor.ts';
import { placeOf, type TopicPartition } from '../topic-partition.ts';
import { messageOfLetter } from './letter.ts';

export interface RedriveHost {
  group: string;
  fetcher: Fetcher;
  /** What `tx.ack` finds behind a redriven message. */
  keeper: OffsetKeeper;
  events: Events;
  logger: Logger;
}

/** Dead letters for one call of the handler, as the messages that they were. */
export interface Letters {
  messages: KeptMessage[];
  onFinished(): void;
}

/** One reading of a run. */
interface Pass {
  run: RedriveRun;
  feed: Feed;
  cursor: Cursor;
  /** Where each call's letters start, oldest first. */
  unfinished: Set<number>;
  /** An owner that dies between a dead letter and its commit leaves two letters for one message. */
  seen: Set<string>;
}

/**
 * Reads a partition's dead letters back for its owner, as far as `metaq groups redrive` has asked. Nothing is
 * copied, so no other group sees them, and they take their turn with the partition's own keys.
 */
export class Redrive {
  /** Called when `take` may have something, or `isDue` may have changed. */
  onChange: () => void = () => {};
  readonly #place: TopicPartition;
  readonly #session: Session;
  readonly #path: string;
  readonly #host: RedriveHost;
  readonly #sync: Loop;
  #runs: readonly RedriveRun[] | undefined;
  /** Absent until it has been read. From then on this owner is the node's only writer. */
  #progress: RedrivenNode | undefined;
  #isSaved = true;
  #pass: Pass | undefined;

  /** `path` is that of the partition's progress. */
  constructor(place: TopicPartition, session: Session, path: string, host: RedriveHost) {
    this.#place = placeOf(place);
    this.#session = session;
    this.#path = path;
    this.#host = host;
    this.#sync = new Loop(() => (this.#progress ? this.#save() : this.#load()), host.logger);
  }

  get isDue(): boolean {
    return this.#pass !== undefined || this.#dueRun() !== undefined;
  }

  /** Whether it is known that no letter is due. */
  get isSettled(): boolean {
    return this.#runs !== undefined && (this.#runs.length === 0 || (!!this.#progress && !this.isDue));
  }

  get problem(): string | undefined {
    const reason = this.#pass?.feed.error?.message ?? this.#sync.problems()[0]?.reason;
    return reason && `Its dead letters cannot be delivered again yet. ${reason}`;
  }

  setRuns(runs: readonly RedriveRun[]): void {
    this.#runs = runs;
    if (this.#pass) shorten(this.#pass, runs);
    if (runs.length > 0 && !this.#progress) void this.#sync.wake();
    else this.onChange();
  }

  /** Up to `limit` letters, if any have been fetched. */
  take(limit: number): Letters | undefined {
    for (let pass = this.#pass ?? this.#begin(); pass; pass = this.#begin()) {
      const letters = this.#takeFrom(pass, limit);
      if (letters || pass.cursor.offset < pass.run.end || pass.unfinished.size > 0) return letters;
      this.#advance(pass);
      this.rewind();
    }
    return undefined;
  }

  /** Forgets the letters that were taken and not finished, so that they come again. */
  rewind(): void {
    this.#pass?.feed.close();
    this.#pass = undefined;
  }

  /** The session sends the last progress before the partition's release, so the next owner finds it. */
  close(): void {
    this.onChange = () => {};
    this.#sync.stop();
    this.rewind();
    this.#runs = [];
    this.#save().catch((error) =>
      this.#host.logger.warn(this.#place, `Some dead letters may come once more. ${messageOf(error)}`),
    );
  }

  #takeFrom(pass: Pass, limit: number): Letters | undefined {
    const { run, cursor, unfinished, seen } = pass;
    const messages: KeptMessage[] = [];
    const firstOffset = cursor.offset;
    while (messages.length < limit && cursor.offset < run.end) {
      const letter = cursor.next();
      if (!letter || letter.offset >= run.end) break;
      const origin = readLetterOrigin(letter.headers);
      if (origin?.group !== this.#host.group) continue;
      if (origin.topic !== this.#place.topic || origin.partition !== (run.origin ?? this.#place.partition))
        continue;
      // Letters outlive their topic, and one that is made again has the same offsets.
      const identity = `${origin.offset}@${origin.timestamp}`;
      if (seen.has(identity)) continue;
      seen.add(identity);
      messages.push(new KeptMessage(messageOfLetter(letter, origin)));
    }
    if (messages.length === 0) return undefined;
    unfinished.add(firstOffset);
    const onFinished = (): void => {
      unfinished.delete(firstOffset);
      if (pass === this.#pass) this.#advance(pass);
    };
    return { messages, onFinished };
  }

  #dueRun(): RedriveRun | undefined {
    return this.#progress && this.#runs?.find((run) => this.#nextOf(run) < run.end);
  }

  #nextOf(run: RedriveRun): number {
    return Math.max(run.start, this.#progress?.[redriveKeyOf(run)] ?? 0);
  }

  #begin(): Pass | undefined {
    const run = this.#dueRun();
    if (!run) return undefined;
    const offset = this.#nextOf(run);
    const feed = this.#host.fetcher.open({ topicId: run.topicId, ...parsePartition(run.partition) }, offset, {
      onData: () => this.onChange(),
      onDrop: () => cursor.forgetBatch(),
      onError() {},
    });
    const cursor = new Cursor({ ...placeOf(run), keeper: this.#host.keeper }, feed, offset, (gap) =>
      this.#host.events.emit('gap', { ...placeOf(run), ...gap }),
    );
    this.#pass = { run, feed, cursor, unfinished: new Set(), seen: new Set() };
    return this.#pass;
  }

  #advance({ run, cursor, unfinished }: Pass): void {
    const [next = Math.min(cursor.offset, run.end)] = unfinished;
    this.#progress = { ...this.#progress, [redriveKeyOf(run)]: next };
    this.#isSaved = false;
    void this.#sync.wake();
  }

  async #load(): Promise<void> {
    this.#progress = (await readNode(this.#session, this.#path, codecs.redriven))?.value ?? {};
    this.onChange();
  }

  async #save(): Promise<void> {
    if (this.#isSaved) return;
    const progress = this.#progress as RedrivenNode;
    await repeatIfLost(() => this.#session.write(this.#path, codecs.redriven.encode(progress)));
    this.#isSaved = progress === this.#progress;
  }
}

/** A redrive that is cancelled ends with the letters that have been taken. */
function shorten(pass: Pass, runs: readonly RedriveRun[]): void {
  const { run, cursor } = pass;
  const end = runs.find((other) => redriveKeyOf(other) === redriveKeyOf(run))?.end ?? run.end;
  pass.run = { ...run, end: Math.min(run.end, Math.max(end, cursor.offset)) };
}
