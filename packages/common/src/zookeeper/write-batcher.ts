import { coalesce, setImmediate } from '../async/index.ts';
import { hasCode, KIB } from '../protocol/index.ts';
import type { Operation } from './operations.ts';
import type { ZNodeClient } from './znode-client.ts';

interface Write {
  operations: readonly Operation[];
  resolve(): void;
  reject(error: unknown): void;
}

/** This is far below ZooKeeper's limit on a request. */
const FULL_BYTES = 64 * KIB;
/** Estimates an operation's overhead, the root's path included. A batch that still turns out too large is split. */
const OPERATION_BYTES = 128;

/**
 * Merges the ZooKeeper transactions of one event-loop turn into one request, which costs both ends far less. Each
 * caller sees the result that it would have had alone: if ZooKeeper refuses the merged request, each transaction is
 * sent again by itself.
 */
export class ZooKeeperWriteBatcher {
  readonly #tree: Pick<ZNodeClient, 'transact'>;
  #writes: Write[] = [];
  #bytes = 0;
  readonly #scheduleFlush = coalesce(setImmediate, () => this.#flush());

  constructor(tree: Pick<ZNodeClient, 'transact'>) {
    this.#tree = tree;
  }

  transact(operations: readonly Operation[]): Promise<void> {
    const bytes = operations.reduce((sum, operation) => sum + bytesOf(operation), 0);
    if (this.#bytes + bytes > FULL_BYTES) this.#flush();
    this.#bytes += bytes;
    this.#scheduleFlush();
    return new Promise((resolve, reject) => this.#writes.push({ operations, resolve, reject }));
  }

  #flush(): void {
    if (this.#writes.length > 0) void this.#send(this.#writes.splice(0));
    this.#bytes = 0;
  }

  async #send(writes: readonly Write[]): Promise<void> {
    try {
      await this.#tree.transact(writes.flatMap(({ operations }) => operations));
      for (const { resolve } of writes) resolve();
    } catch (error) {
      const isShared = writes.length === 1 || hasCode(error, 'ZOOKEEPER_UNAVAILABLE');
      for (const write of writes) {
        if (isShared) write.reject(error);
        else void this.#send([write]);
      }
    }
  }
}

function bytesOf(operation: Operation): number {
  return OPERATION_BYTES + operation.path.length + ('data' in operation ? (operation.data?.length ?? 0) : 0);
}
