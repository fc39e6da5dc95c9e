import type { Cluster } from './cluster.ts';
import type { Connection } from './connection.ts';
import { FetchBudget } from './fetch-budget.ts';
import { FetchBuffer, type FetchBufferListener, type FetchSource } from './fetch-buffer.ts';
import { FetchLoop } from './fetch-loop.ts';

export interface FetcherOptions {
  group: string | undefined;
  maxBufferBytes: number;
}

/** Fetches any number of partitions ahead of their readers, within one budget of bytes. */
export class Fetcher {
  readonly #cluster: Cluster;
  readonly #group: string | undefined;
  readonly #budget: FetchBudget;
  readonly #maxBytes: number;
  /** One for each broker and filter. */
  readonly #loops = new Map<string, FetchLoop>();

  constructor(cluster: Cluster, { group, maxBufferBytes }: FetcherOptions) {
    const resume = (): void => {
      for (const loop of this.#loops.values()) loop.schedule();
    };
    this.#cluster = cluster;
    this.#group = group;
    this.#maxBytes = maxBufferBytes;
    this.#budget = new FetchBudget(maxBufferBytes, resume);
    cluster.on('change', resume);
  }

  /** Fetching ahead takes half of the budget. This is each reader's part of the rest, for what it has read and keeps. */
  get readerShareBytes(): number {
    return this.#maxBytes / 2 / Math.max(1, this.#budget.feedCount);
  }

  /** The caller closes the feed. */
  open(source: FetchSource, offset: number, listener: FetchBufferListener): FetchBuffer {
    const { brokerId, tags, lettersOf } = source;
    const key = JSON.stringify([brokerId, tags, lettersOf]);
    const connection = (): Connection | undefined => this.#cluster.connection(brokerId);
    const loop = this.#loops.get(key) ?? new FetchLoop(connection, this.#budget, this.#group);
    this.#loops.set(key, loop);
    const feed = new FetchBuffer(source, offset, loop, this.#budget, listener);
    loop.add(feed);
    return feed;
  }
}
