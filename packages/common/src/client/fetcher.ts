import type { ClusterClient } from './cluster.ts';
import type { BrokerConnection } from './connection.ts';
import { FetchMemoryBudget } from './fetch-budget.ts';
import { FetchBuffer, type FetchBufferListener, type FetchSource } from './fetch-buffer.ts';
import { FetchLoop } from './fetch-loop.ts';

export interface FetcherOptions {
  group: string | undefined;
  maxBufferBytes: number;
}

/** Prefetches any number of partitions for their readers. It owns the client's memory budget and its fetch loops. */
export class Fetcher {
  readonly #cluster: ClusterClient;
  readonly #group: string | undefined;
  readonly #budget: FetchMemoryBudget;
  readonly #maxBytes: number;
  readonly #loops = new Map<string, FetchLoop>();

  constructor(cluster: ClusterClient, { group, maxBufferBytes }: FetcherOptions) {
    const resume = (): void => {
      for (const loop of this.#loops.values()) loop.schedule();
    };
    this.#cluster = cluster;
    this.#group = group;
    this.#maxBytes = maxBufferBytes;
    this.#budget = new FetchMemoryBudget(maxBufferBytes, resume);
    cluster.on('change', resume);
  }

  /**
   * Prefetching takes half of the budget. This is each reader's part of the other half, for the messages that it keeps.
   */
  get readerShareBytes(): number {
    return this.#maxBytes / 2 / Math.max(1, this.#budget.bufferCount);
  }

  /** Starts to read a partition at `offset`. The caller must close the buffer. */
  open(source: FetchSource, offset: number, listener: FetchBufferListener): FetchBuffer {
    const { brokerId, tags, lettersOf } = source;
    const key = JSON.stringify([brokerId, tags, lettersOf]);
    const connection = (): BrokerConnection | undefined => this.#cluster.connection(brokerId);
    const loop = this.#loops.get(key) ?? new FetchLoop(connection, this.#budget, this.#group);
    this.#loops.set(key, loop);
    const buffer = new FetchBuffer(source, offset, loop, this.#budget, listener);
    loop.add(buffer);
    return buffer;
  }
}
