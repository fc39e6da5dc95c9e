import type { CloseOptions } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';

interface Client {
  close(options: CloseOptions): Promise<void>;
}

/** How long a broker that stops waits for the work that its HTTP side has in hand. */
const CLOSING_MS = 2000;

export function stoppingError(): MetaqError {
  return new MetaqError('BROKER_UNAVAILABLE', 'The broker is stopping.', { outcome: 'not-written' });
}

/** A client that costs nothing until a request needs it. If it cannot be opened, the next request tries again. */
export class LazyClient<T extends Client> {
  readonly #open: () => Promise<T>;
  #opening: Promise<T> | undefined;
  #client: T | undefined;
  #isClosed = false;

  constructor(open: () => Promise<T>) {
    this.#open = open;
  }

  async get(): Promise<T> {
    if (this.#isClosed) throw stoppingError();
    if (this.#client) return this.#client;
    this.#opening ??= this.#adopt(this.#open()).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  /** It never rejects: those who waited for the client's work have been told of its failure. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#client?.close({ timeoutMs: CLOSING_MS }).catch(() => {});
  }

  async #adopt(opening: Promise<T>): Promise<T> {
    this.#client = await opening;
    if (!this.#isClosed) return this.#client;
    await this.close();
    throw stoppingError();
  }
}
