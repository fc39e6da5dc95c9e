import { MetaqError, quote } from '../protocol/index.ts';
import { isOutcomeUnknown } from './failures.ts';
import type { Operation } from './operations.ts';

/**
 * The end of a session is one transaction that lists its ephemeral nodes. ZooKeeper logs it whatever its size, and
 * cannot read one of over twice `jute.maxbuffer` back: its servers would fail, and never start again.
 */
const MAX_EPHEMERAL_BYTES = 2_000_000;

/** The ephemeral nodes that one session has, or may have. */
export class Ephemerals {
  readonly #paths = new Set<string>();
  #bytes = 0;

  /** The newest first. */
  get paths(): string[] {
    return [...this.#paths].reverse();
  }

  /** Whether most of what a session may have is still free. */
  get hasRoom(): boolean {
    return this.#bytes < MAX_EPHEMERAL_BYTES / 10;
  }

  /** Sends a transaction, unless it would give the session too many. */
  async admit<T>(operations: readonly Operation[], send: () => Promise<T>): Promise<T> {
    const fresh = operations.flatMap((operation) =>
      operation.type === 'create' && operation.ephemeral && !this.#paths.has(operation.path)
        ? [operation.path]
        : [],
    );
    const bytes = fresh.reduce((sum, path) => sum + bytesOf(path), this.#bytes);
    if (fresh.length > 0 && bytes > MAX_EPHEMERAL_BYTES) throw tooMany(fresh[0] as string, bytes);
    for (const path of fresh) this.#add(path);
    try {
      const result = await send();
      for (const operation of operations) {
        if (operation.type === 'remove') this.#delete(operation.path);
        else if (operation.type === 'create' && operation.ephemeral) this.#add(operation.path);
      }
      return result;
    } catch (error) {
      if (!isOutcomeUnknown(error)) for (const path of fresh) this.#delete(path);
      throw error;
    }
  }

  #add(path: string): void {
    if (!this.#paths.has(path)) this.#bytes += bytesOf(path);
    this.#paths.add(path);
  }

  #delete(path: string): void {
    if (this.#paths.delete(path)) this.#bytes -= bytesOf(path);
  }
}

/** With its length before it. */
function bytesOf(path: string): number {
  return 4 + Buffer.byteLength(path);
}

function tooMany(path: string, bytes: number): MetaqError {
  return new MetaqError(
    'LIMIT_EXCEEDED',
    `With ${quote(path)}, the paths of this session's ephemeral nodes would take ${bytes} bytes, and ZooKeeper ` +
      `can end a session with ${MAX_EPHEMERAL_BYTES}. Share the partitions among more consumers, or use shorter names.`,
    { outcome: 'not-written' },
  );
}
