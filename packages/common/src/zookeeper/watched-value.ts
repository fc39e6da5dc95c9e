import { isDeepStrictEqual } from 'node:util';
import { clearTimeout, setTimeout } from '../async/index.ts';
import { MetaqError } from '../protocol/index.ts';
import { isRefused } from './failures.ts';
import { syncRequest } from './requests.ts';
import type { Send } from './tree.ts';
import type { Watcher, Watches } from './watches.ts';

/** What a view needs of its registry. */
export interface ViewHost {
  send: Send;
  watches: Watches;
  isConnected(): boolean;
  /** Frees the server's watches on a path, unless another view follows it. */
  unwatch(path: string): void;
  /** Runs a user's callback, and contains what it throws. */
  guard(callback: () => void): void;
  warn(error: unknown): void;
}

export interface Reading<T> {
  send: Send;
  previous: T;
  /** Whether the node may have changed since `previous` was read. */
  isStale(path: string): boolean;
  /** Asks for news of a further path, or for no more of it. */
  follow(path: string): void;
  unfollow(path: string): void;
}

const REFUSED_RETRY_MS = 1000;

/**
 * A value that follows ZooKeeper by itself. It has one read under way at most, and all the events that come
 * meanwhile share the next. While ZooKeeper is away it keeps the last value.
 */
export class WatchedValue<T> {
  readonly #host: ViewHost;
  readonly #read: (reading: Reading<T>) => Promise<T>;
  readonly #onChange: (value: T) => void;
  readonly #followed = new Set<string>();
  #value: T;
  #loaded = false;
  #current = false;
  #stale: Set<string> | 'all' = 'all';
  /** The read that has not begun yet, and the last one in line. */
  #next: Promise<T> | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(
    host: ViewHost,
    path: string,
    initial: T,
    read: (reading: Reading<T>) => Promise<T>,
    onChange: (value: T) => void,
  ) {
    this.#host = host;
    this.#value = initial;
    this.#read = read;
    this.#onChange = onChange;
    this.#follow(path);
    this.#wake();
  }

  /** Empty until `loaded`. Each change makes a new value, and never alters an old one. */
  get value(): T {
    return this.#value;
  }

  get loaded(): boolean {
    return this.#loaded;
  }

  /** Whether it is following ZooKeeper now: connected, and read since the connection was made. */
  get current(): boolean {
    return this.#current && this.#host.isConnected();
  }

  /** Resolves once `value` holds all that anyone had written before this call. */
  async refresh(): Promise<T> {
    // The events for those writes come before the reply, and mark what has to be read.
    await this.#host.send(syncRequest());
    return this.#enqueueRead();
  }

  close(): void {
    this.#closed = true;
    this.#current = false;
    clearTimeout(this.#retry);
    const paths = [...this.#followed];
    for (const path of paths) this.#unfollow(path);
    // A read that is under way may still set a watch.
    void this.#last.then(() => this.#removeServerWatches(paths));
  }

  /** A view that follows one of these paths later sends its read after this, and so sets the watch again. */
  #removeServerWatches(paths: readonly string[]): void {
    for (const path of paths) this.#host.unwatch(path);
  }

  readonly #wake: Watcher = (path) => {
    if (path === undefined) this.#forget();
    else if (this.#stale !== 'all') this.#stale.add(path);
    if (this.#host.isConnected()) this.#enqueueRead();
  };

  #forget(): void {
    this.#stale = 'all';
    this.#current = false;
  }

  #enqueueRead(): Promise<T> {
    if (this.#next === undefined) {
      this.#next = this.#last.then(() => this.#reread());
      this.#last = this.#next.catch((error) => this.#onFailure(error));
    }
    return this.#next;
  }

  async #reread(): Promise<T> {
    this.#next = undefined;
    if (this.#closed) throw new MetaqError('CLOSED', 'The view of ZooKeeper was closed.');
    const stale = this.#stale;
    if (stale !== 'all' && stale.size === 0) return this.#value;
    this.#stale = new Set();
    const value = await this.#read({
      send: this.#host.send,
      previous: this.#value,
      isStale: (path) => stale === 'all' || stale.has(path),
      follow: (path) => this.#follow(path),
      unfollow: (path) => this.#unfollow(path),
    });
    if (this.#closed) return value;

    const changed = !isDeepStrictEqual(value, this.#value);
    const wasCurrent = this.#current;
    if (changed) this.#value = value;
    this.#loaded = true;
    this.#current = this.#stale instanceof Set;
    if (changed || !wasCurrent) this.#host.guard(() => this.#onChange(this.#value));
    return this.#value;
  }

  /** A lost link wakes every view when it is back. After a refusal no watch is set, so only a timer can. */
  #onFailure(error: unknown): void {
    this.#forget();
    if (this.#closed || !isRefused(error)) return;
    if (this.#retry === undefined) this.#host.warn(error);
    clearTimeout(this.#retry);
    this.#retry = setTimeout(this.#wake, REFUSED_RETRY_MS).unref();
  }

  #follow(path: string): void {
    if (this.#closed) return;
    this.#followed.add(path);
    this.#host.watches.add(path, this.#wake);
  }

  #unfollow(path: string): void {
    this.#followed.delete(path);
    this.#host.watches.delete(path, this.#wake);
  }
}
