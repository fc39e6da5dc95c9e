import { type FetchRequest, MAX_PARTITIONS_PER_BROKER, MetaqError } from '@metaq/common/protocol';
import type { Principal } from '../security/principal.ts';
import type { ConnectionReplyMemory } from '../transport/connection-reply-memory.ts';
import type { ServerConnection } from '../transport/server-connection.ts';
import { type FetchedPartition, type FetchMode, FetchOperation, type FetchOptions } from './fetch.ts';

const MAX_PENDING_PARTITIONS = 4 * MAX_PARTITIONS_PER_BROKER;

export interface FetchResult {
  partitions: FetchedPartition[];
  /** Call this when the reply is handed to the socket. It returns the function to call once the reply has been written. */
  startSending(): () => void;
}

/** Runs one connection's fetches, and reserves the memory for their replies. It owns the fetches that are unanswered. */
export class PendingFetches {
  readonly #options: FetchOptions;
  readonly #memory: ConnectionReplyMemory;
  readonly #fetches = new Set<FetchOperation>();
  #partitionCount = 0;

  constructor(options: FetchOptions, connection: ServerConnection) {
    this.#options = options;
    this.#memory = connection.replyMemory;
    connection.on('end', () => this.wakeAll()).on('rights', () => this.wakeAll());
  }

  /** Ends the wait of every pending fetch, so that each checks its rights again and is answered. */
  wakeAll(): void {
    for (const fetch of this.#fetches) fetch.wake();
  }

  async fetch(principal: Principal, request: FetchRequest, mode: FetchMode = {}): Promise<FetchResult> {
    if (this.#partitionCount + request.partitions.length > MAX_PENDING_PARTITIONS) {
      const text = `A connection's fetches may name ${MAX_PENDING_PARTITIONS} partitions at once.`;
      throw new MetaqError('LIMIT_EXCEEDED', text);
    }
    const memory = this.#memory;
    const fetch = new FetchOperation(this.#options, principal, request, mode);
    this.#fetches.add(fetch);
    this.#partitionCount += request.partitions.length;
    for (;;) {
      await fetch.wait();
      const reservation = await memory.reserve(fetch.memoryBytes);
      const partitions = await fetch.read((bytes) => memory.tryToCover(reservation, bytes));
      if (!partitions) {
        memory.release(reservation);
        continue;
      }
      this.#fetches.delete(fetch);
      this.#partitionCount -= request.partitions.length;
      const startSending = (): (() => void) => {
        const bytes = partitions.reduce((sum, each) => sum + ('bytes' in each ? each.bytes.length : 0), 0);
        memory.startSending(reservation, bytes);
        return () => {
          fetch.releaseBuffers();
          memory.release(reservation);
        };
      };
      return { partitions, startSending };
    }
  }
}
