import { nextTick, setTimeout } from '../async/index.ts';
import {
  backoffMs,
  type Fetched,
  type FetchRequest,
  fromWireError,
  type Gap,
  hasCode,
  MetaqError,
} from '../protocol/index.ts';
import { type Batch, decodeBatches } from '../records/index.ts';
import type { BrokerReply, Connection } from './connection.ts';
import type { FetchBudget } from './fetch-budget.ts';
import type { FeedSupply, FetchBuffer, FetchedRange } from './fetch-buffer.ts';
import { type FetchObserver, REPLIES_UNDER_WAY, ReplyWindow } from './reply-window.ts';
import { Unpacking } from './unpacking.ts';

const WAIT_MS = 30_000;
const MAX_POLLS = 4;
const FIRST_RETRY_MS = 50;
const MAX_RETRY_MS = 2000;
/** What a stretch and its views cost beside their bytes. */
const STRETCH_OVERHEAD_BYTES = 256;

/**
 * Keeps the feeds of one broker's partitions supplied: those that are behind in turns, and the others by long polls.
 * A feed is in at most one fetch at a time, and all have the same filter.
 */
export class FetchLoop implements FeedSupply {
  readonly #connection: () => Connection | undefined;
  readonly #budget: FetchBudget;
  readonly #group: string | undefined;
  readonly #feeds = new Set<FetchBuffer>();
  /** Those that may be hungry, each longest unserved first. */
  readonly #behind = new Set<FetchBuffer>();
  readonly #caughtUp = new Set<FetchBuffer>();
  readonly #window = new ReplyWindow(() => this.schedule());
  #polls = 0;
  /** The memory that a stored byte took in the last reply. Compressed batches are asked for in smaller amounts. */
  #expansion = 1;
  #isWaking = false;
  #isScheduled = false;

  constructor(connection: () => Connection | undefined, budget: FetchBudget, group: string | undefined) {
    this.#connection = connection;
    this.#budget = budget;
    this.#group = group;
  }

  add(feed: FetchBuffer): void {
    this.#feeds.add(feed);
    this.#budget.feedCount++;
  }

  remove(feed: FetchBuffer): void {
    if (this.#feeds.delete(feed)) this.#budget.feedCount--;
    this.#behind.delete(feed);
    this.#caughtUp.delete(feed);
  }

  want(feed: FetchBuffer): void {
    if (!feed.isHungry || !this.#feeds.has(feed)) return;
    (feed.isBehind ? this.#behind : this.#caughtUp).add(feed);
    this.schedule();
  }

  /** Sends what can be sent, once the feeds that turn hungry together have all joined the line. */
  schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    nextTick(() => {
      this.#isScheduled = false;
      this.#send();
    });
  }

  #send(): void {
    const connection = this.#connection();
    if (!connection) return;
    const { replyBytes, backlogBytes } = this.#budget;
    // No more than a reply has room for. Those that have caught up bring little each, and all fit in one.
    const feedsPerReply = Math.ceil(
      Math.min(replyBytes / backlogBytes, this.#feeds.size / REPLIES_UNDER_WAY),
    );
    if (this.#caughtUp.size > 0 && this.#hasRoom()) this.#poll(connection);
    while (this.#behind.size > 0 && this.#window.hasRoom && this.#hasRoom()) {
      const feeds = takeHungry(this.#behind, feedsPerReply);
      if (feeds.length > 0)
        this.#fetch(connection, feeds, { waitMs: 0, partBytes: backlogBytes }, this.#window.enter());
    }
  }

  /** If there is none, it sees to it that there soon is. */
  #hasRoom(): boolean {
    if (!this.#budget.hasRoom) this.#budget.demandRoom();
    return this.#budget.hasRoom;
  }

  #poll(connection: Connection): void {
    // Feeds that caught up one by one each wait in a poll of their own. Called back, they share a few.
    if (this.#polls === MAX_POLLS) {
      this.#callBack(connection);
      return;
    }
    const feeds = takeHungry(this.#caughtUp, this.#caughtUp.size);
    if (feeds.length === 0) return;
    this.#polls++;
    // Only a reply shows that an error has passed, so a feed that has one does not wait for messages.
    const waitMs = feeds.some((feed) => feed.error) ? 0 : WAIT_MS;
    this.#fetch(
      connection,
      feeds,
      { waitMs, partBytes: this.#budget.shareBytes },
      { onEnd: () => this.#polls-- },
    );
  }

  #callBack(connection: Connection): void {
    if (this.#isWaking) return;
    this.#isWaking = true;
    const woken = (): void => {
      this.#isWaking = false;
      this.schedule();
    };
    connection.request('wake', {}).then(woken, woken);
  }

  #fetch(
    connection: Connection,
    feeds: FetchBuffer[],
    { waitMs, partBytes }: { waitMs: number; partBytes: number },
    { onEnd, onRead }: FetchObserver,
  ): void {
    const request: FetchRequest = {
      group: this.#group,
      tags: feeds[0]?.source.tags,
      lettersOf: feeds[0]?.source.lettersOf,
      partitions: feeds.map(({ source, fetchOffset }) => [source.topicId, source.index, fetchOffset]),
      maxBytes: Math.ceil(this.#budget.replyBytes / this.#expansion),
      partitionMaxBytes: Math.ceil(partBytes / this.#expansion),
      waitMs,
    };
    for (const feed of feeds) feed.awaited = request;
    const settle = (outcome: BrokerReply<'fetch'> | MetaqError): void => {
      onEnd();
      const waiting = feeds.map((feed) => (feed.awaited === request ? feed : undefined));
      for (const feed of waiting) if (feed) feed.awaited = undefined;
      if (outcome instanceof MetaqError) {
        this.#refuse(waiting, outcome);
        onRead?.();
      } else this.#distribute(waiting, outcome, onRead);
    };
    connection.request('fetch', request).then(settle, settle);
  }

  #refuse(feeds: (FetchBuffer | undefined)[], error: MetaqError): void {
    for (const feed of feeds) {
      // The link reports its own loss, and has its own backoff.
      if (feed && hasCode(error, 'CONNECTION_LOST')) this.want(feed);
      else if (feed) this.#backOff(feed, error);
    }
    this.schedule();
  }

  #distribute(
    feeds: (FetchBuffer | undefined)[],
    { reply, body }: BrokerReply<'fetch'>,
    onRead?: () => void,
  ): void {
    const refilled: FetchBuffer[] = [];
    if (body.length * this.#expansion < this.#budget.replyBytes / 2)
      for (const feed of feeds) if (feed) feed.isBehind = false;
    const unpacking = new Unpacking(this.#budget.unpackBytes);
    const parts = this.#split(feeds, reply.partitions, body, unpacking);
    this.#expansion = unpacking.expansion ?? this.#expansion;
    const overhead = parts.reduce((sum, part) => sum + part.stretches.length * STRETCH_OVERHEAD_BYTES, 0);
    const loan = this.#budget.lend(body.length + unpacking.bytes + overhead, onRead);
    for (const { feed, stretches, bytes } of parts) {
      if (feed.isEmpty) refilled.push(feed);
      feed.receive(stretches, bytes + stretches.length * STRETCH_OVERHEAD_BYTES, loan);
    }
    loan.release();

    for (const feed of feeds) {
      if (!feed || feed.awaited) continue;
      feed.error = undefined;
      feed.failures = 0;
      this.want(feed);
    }
    // To the back of the line, behind those for which this reply had no room.
    for (const { feed } of parts)
      if (this.#behind.delete(feed) || this.#caughtUp.delete(feed)) this.want(feed);
    this.#send();
    // After the next fetch has been written, so that the broker works while the handlers do.
    nextTick(() => {
      for (const feed of refilled) feed.announce();
    });
  }

  #split(
    feeds: (FetchBuffer | undefined)[],
    partitions: Fetched[],
    body: Buffer,
    unpacking: Unpacking,
  ): Part[] {
    const parts: Part[] = [];
    let position = 0;
    for (const fetched of partitions) {
      const feed = feeds[fetched[0]];
      if (fetched.length === 2) {
        if (feed) this.#backOff(feed, fromWireError(fetched[1]));
        continue;
      }
      const [, bytes, nextOffset, , endOffset, gap] = fetched;
      position += bytes;
      if (!feed) continue;
      feed.isBehind = nextOffset < endOffset;
      feed.endOffset = endOffset;
      try {
        const batches = decodeBatches(body.subarray(position - bytes, position));
        const takenBefore = unpacking.bytes;
        const stretches = stretchesOf(feed.fetchOffset, gap, batches, nextOffset, unpacking);
        feed.isBehind ||= (stretches.at(-1)?.endOffset ?? feed.fetchOffset) < nextOffset;
        if (stretches.length > 0)
          parts.push({ feed, stretches, bytes: bytes + unpacking.bytes - takenBefore });
      } catch (error) {
        if (!(error instanceof MetaqError)) throw error;
        this.#backOff(feed, error);
      }
    }
    return parts;
  }

  #backOff(feed: FetchBuffer, error: MetaqError): void {
    const waitMs = backoffMs(feed.failures + 1, FIRST_RETRY_MS, MAX_RETRY_MS);
    const timer = setTimeout(() => {
      if (feed.awaited !== timer) return;
      feed.awaited = undefined;
      this.want(feed);
    }, waitMs).unref();
    feed.awaited = timer;
    feed.fail(error);
  }
}

/** Takes up to `count` hungry feeds from the front of `line`, and drops the others that it meets. */
function takeHungry(line: Set<FetchBuffer>, count: number): FetchBuffer[] {
  const feeds: FetchBuffer[] = [];
  for (const feed of line) {
    line.delete(feed);
    if (feed.isHungry && feeds.push(feed) === count) break;
  }
  return feeds;
}

interface Part {
  feed: FetchBuffer;
  stretches: FetchedRange[];
  bytes: number;
}

function stretchesOf(
  offset: number,
  gap: Gap | undefined,
  batches: Batch[],
  nextOffset: number,
  unpacking: Unpacking,
): FetchedRange[] {
  const stretches: FetchedRange[] = gap ? [{ endOffset: gap.toOffset, gap }] : [];
  const passTo = (endOffset: number): void => {
    if (endOffset > (stretches.at(-1)?.endOffset ?? offset)) stretches.push({ endOffset });
  };
  for (const stored of batches) {
    if (stored.kind !== 'data') continue;
    // A reader that has to wait at this batch must first get past the seals before it: others may be waiting for that.
    passTo(stored.baseOffset);
    const batch = unpacking.take(stored);
    if (!batch) return stretches;
    stretches.push({ endOffset: batch.endOffset, batch });
  }
  passTo(nextOffset);
  return stretches;
}
