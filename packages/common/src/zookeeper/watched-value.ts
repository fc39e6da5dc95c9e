import type { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { CoalescedTask, clearTimeout, setTimeout } from '../async/index.ts';
import { MetaqError } from '../protocol/index.ts';
import { isRefused } from './failures.ts';
import { syncRequest } from './requests.ts';
import type { Send } from './znode-client.ts';

/**
 * Emits each path that has changed, with that path as the argument, to the values that follow it. ZooKeeper's watches
 * fire only once, so each new read sets them again.
 */
export type WatchEvents = EventEmitter<Record<string, [path?: string]>>;

export interface WatchContext {
  send: Send;
  watches: WatchEvents;
  isConnected(): boolean;
  /** Frees the server's watches on a path, unless another watched value needs them. */
  unwatch(path: string): void;
  /** Runs a listener, and logs any error that it throws. */
  guard(callback: () => void): void;
  warn(error: unknown): void;
}

export interface ReadContext<T> {
  send: Send;
  previous: T;
  /** Tells whether the node may have changed since `previous` was read. */
  isStale(path: string): boolean;
  /** `follow` adds a path whose changes cause a new read, and `unfollow` removes one. */
  follow(path: string): void;
  unfollow(path: string): void;
}

const REFUSED_RETRY_MS = 1000;

/**
 * Caches a value from ZooKeeper, and reads it again whenever a watch fires. At most one read is in progress, and all
 * events that arrive meanwhile share the next. While ZooKeeper is unavailable it keeps the last value.
 */
export class WatchedValue<T> {
  readonly #host: WatchContext;
  readonly #read: (reading: ReadContext<T>) => Promise<T>;
  readonly #onChange: (value: T) => void;
  readonly #followed = new Set<string>();
  #value: T;
  #loaded = false;
  #current = false;
  #stale: Set<string> | 'all' = 'all';
  readonly #reads = new CoalescedTask(() =>
    this.#reread().catch((error) => {
      this.#onFailure(error);
      throw error;
    }),
  );
  #retry: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(
    host: WatchContext,
    path: string,
    initial: T,
    read: (reading: ReadContext<T>) => Promise<T>,
    onChange: (value: T) => void,
  ) {
    this.#host = host;
    this.#value = initial;
    this.#read = read;
    this.#onChange = onChange;
    this.#follow(path);
    this.#wake();
  }

  /** The value is empty until `loaded`. Each change makes a new value, and never modifies an old one. */
  get value(): T {
    return this.#value;
  }

  get loaded(): boolean {
    return this.#loaded;
  }

  /** True if ZooKeeper is connected, and the value has been read since that connection was made. */
  get current(): boolean {
    return this.#current && this.#host.isConnected();
  }

  /** Resolves once `value` reflects every write made before this call. */
  async refresh(): Promise<T> {
    // The watch events for those writes arrive before the sync's reply, and mark the paths that have to be read.
    await this.#host.send(syncRequest());
    return this.#reads.run();
  }

  close(): void {
    this.#closed = true;
    this.#current = false;
    clearTimeout(this.#retry);
    const paths = [...this.#followed];
    for (const path of paths) this.#unfollow(path);
    // A read in progress may still set a watch. Any later read by another value sets its own watch again.
    void this.#reads.idle().then(() => {
      for (const path of paths) this.#host.unwatch(path);
    });
  }

  /** Without a path, any of the followed paths may have changed. */
  readonly #wake = (path?: string): void => {
    if (path === undefined) this.#forget();
    else if (this.#stale !== 'all') this.#stale.add(path);
    if (this.#host.isConnected()) this.#reads.run();
  };

  #forget(): void {
    this.#stale = 'all';
    this.#current = false;
  }

  async #reread(): Promise<T> {
    if (this.#closed) throw new MetaqError('CLOSED', 'The watch on ZooKeeper was closed.');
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

  /** A reconnect makes every watched value read again. A refused read sets no watch, so only a timer can repeat it. */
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
    this.#host.watches.on(path, this.#wake);
  }

  #unfollow(path: string): void {
    this.#followed.delete(path);
    this.#host.watches.off(path, this.#wake);
  }
}
