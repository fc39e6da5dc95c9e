import type { CloseOptions } from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';

interface Client {
  close(options: CloseOptions): Promise<void>;
}

/** A stopping broker waits this long for the clients of its HTTP server to finish their work. */
const CLOSING_MS = 2000;

export function stoppingError(): MetaqError {
  return new MetaqError('BROKER_UNAVAILABLE', 'The broker is stopping.', { outcome: 'not-written' });
}

/** Opens a client when a request first needs it, and owns it from then on. After a failure, the next request retries. */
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

  /** Never rejects, because the requests that waited for the client's work have already received its errors. */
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
