/** Picks one page of messages out of several partitions, in the order of their timestamps. */
import { type Gap, MetaqError, type Partition } from '@metaq/common/protocol';
import { unpackBatch } from '@metaq/common/records';
import type { Encoding, Message } from '@metaq/consumer';
import { type PlainMessage, plainMessage } from '@metaq/consumer/message-json';
import { messagesOf } from '@metaq/consumer/records';
import { type ReadLog, scanBackwards, scanForwards } from '../queries/log-scan.ts';
import { orFailure } from '../queries/requests.ts';
import type { Direction } from './cursor.ts';

export interface PageSource {
  partition: Partition;
  read: ReadLog;
  /** The range of offsets that the page may take messages from. The end is exclusive. */
  start: number;
  end: number;
}

export interface PageRequest {
  topic: string;
  encoding?: Encoding | undefined;
  direction: Direction;
  limit: number;
  maxBytes: number;
  matches(message: Message): boolean;
  /** Once this returns true, each remaining partition gets only one fetch. */
  isOutOfTime(): boolean;
  /** Called after each fetch with the number of offsets that it searched. */
  onSearched(offsets: number): void;
}

/** Describes how much of one partition a page covers. */
export interface PageCoverage {
  /** The page holds exactly the partition's matching messages between its starting offset and this one. */
  reached: number;
  gaps: Gap[];
  /** Why the partition could not be read any further. */
  problem?: string;
}

export interface BrowsedPage {
  /** The messages are ordered oldest first. */
  messages: PlainMessage[];
  parts: Map<PageSource, PageCoverage>;
}

/** Reads one page. It scans one partition at a time, so that memory holds only the page and a few fetches. */
export async function readPage(sources: readonly PageSource[], request: PageRequest): Promise<BrowsedPage> {
  const isForwards = request.direction === 'newer';
  const selection = new BrowsePageBuilder(request);
  const scans = sources.map((source) => new BrowsePartitionScan(source, request, selection));
  // When timestamps are equal, the messages of the partition that is scanned first come first.
  for (const scan of isForwards ? scans : scans.toReversed()) await scan.run();
  const messages = selection.messages;
  return {
    messages: isForwards ? messages : messages.reverse(),
    parts: new Map(scans.map((scan) => [scan.source, scan.part])),
  };
}

interface Candidate {
  /** The sort key. It is the timestamp, negated when paging backwards, so that lower ranks are always wanted first. */
  rank: number;
  message: PlainMessage;
  bytes: number;
  scan: BrowsePartitionScan;
}

/** Holds the lowest-ranked messages seen so far, within the page's count and size limits. Earlier ones win ties. */
class BrowsePageBuilder {
  readonly #request: PageRequest;
  readonly #candidates: Candidate[] = [];
  #bytes = 0;
  /** A message of this rank or higher can no longer be on the page. */
  #closedFrom = Number.POSITIVE_INFINITY;

  constructor(request: PageRequest) {
    this.#request = request;
  }

  get messages(): PlainMessage[] {
    return this.#candidates.map(({ message }) => message);
  }

  admits(rank: number): boolean {
    return rank < this.#closedFrom;
  }

  /** Adds a candidate and returns those that no longer fit, highest rank first. The new one may be among them. */
  add(candidate: Candidate): Candidate[] {
    const { limit, maxBytes } = this.#request;
    const candidates = this.#candidates;
    candidates.splice(candidates.findLastIndex(({ rank }) => rank <= candidate.rank) + 1, 0, candidate);
    this.#bytes += candidate.bytes;
    const dropped: Candidate[] = [];
    while (candidates.length > limit || (this.#bytes > maxBytes && candidates.length > 1)) {
      const last = candidates.pop() as Candidate;
      this.#bytes -= last.bytes;
      this.#closedFrom = last.rank;
      dropped.push(last);
    }
    if (candidates.length === limit) this.#closedFrom = (candidates.at(-1) as Candidate).rank;
    return dropped;
  }
}

/** Scans one partition for messages to add to the page, and tracks the offset up to which the page covers it. */
class BrowsePartitionScan {
  readonly source: PageSource;
  readonly #request: PageRequest;
  readonly #selection: BrowsePageBuilder;
  readonly #isForwards: boolean;
  readonly #gaps: Gap[] = [];
  #reached: number;
  #problem: string | undefined;

  constructor(source: PageSource, request: PageRequest, selection: BrowsePageBuilder) {
    this.source = source;
    this.#request = request;
    this.#selection = selection;
    this.#isForwards = request.direction === 'newer';
    this.#reached = this.#isForwards ? source.start : source.end;
  }

  get part(): PageCoverage {
    const reached = this.#reached;
    const gaps = this.#isForwards
      ? this.#gaps.filter(({ toOffset }) => toOffset <= reached)
      : this.#gaps.filter(({ fromOffset }) => fromOffset >= reached).reverse();
    return { reached, gaps, problem: this.#problem };
  }

  async run(): Promise<void> {
    const failure = await orFailure(this.#scan());
    if (failure instanceof MetaqError) this.#problem = failure.message;
  }

  async #scan(): Promise<void> {
    const { read, start, end, partition } = this.source;
    const { topic, encoding, matches, isOutOfTime, onSearched } = this.#request;
    const isForwards = this.#isForwards;
    let rank = Number.NEGATIVE_INFINITY;
    for await (const extents of (isForwards ? scanForwards : scanBackwards)(read, start, end)) {
      const before = this.#reached;
      for (const { startOffset, endOffset, batch, gap } of extents) {
        const [fromOffset, toOffset] = [Math.max(startOffset, start), Math.min(endOffset, end)];
        if (gap) this.#gaps.push({ fromOffset, toOffset, reason: gap.reason });
        if (batch?.kind === 'data') {
          // Ranks never fall within a partition, even if timestamps do, so a page covers consecutive offsets.
          rank = Math.max(rank, isForwards ? batch.appendTimeMs : -batch.appendTimeMs);
          if (!this.#selection.admits(rank)) return;
          const messages = [...messagesOf({ topic, partition, encoding }, unpackBatch(batch))].filter(
            ({ offset }) => offset >= fromOffset && offset < toOffset,
          );
          for (const message of isForwards ? messages : messages.reverse()) {
            if (!this.#selection.admits(rank)) return this.#stopBefore(message.offset);
            if (matches(message) && !this.#offer(message, rank)) return;
          }
        }
        this.#reached = isForwards ? toOffset : fromOffset;
      }
      onSearched(Math.abs(this.#reached - before));
      if (isOutOfTime()) return;
    }
  }

  /** Offers a message to the selection, and returns whether it was kept. */
  #offer(message: Message, rank: number): boolean {
    const candidate = { rank, message: plainMessage(message), bytes: message.bytes.length, scan: this };
    const dropped = this.#selection.add(candidate);
    for (const { scan, message } of dropped) scan.#stopBefore(message.offset);
    return !dropped.includes(candidate);
  }

  /** Leaves the message at `offset`, and all beyond it, to the next page. */
  #stopBefore(offset: number): void {
    this.#reached = this.#isForwards ? offset : offset + 1;
  }
}
