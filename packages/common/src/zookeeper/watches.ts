/** This is called with the path that has changed, or with no path if any of its paths may have changed. */
export type Watcher = (path?: string) => void;

/** Maps each watched path to its callbacks. ZooKeeper's watches fire only once, so each new read sets them again. */
export class WatchTable {
  readonly #watchers = new Map<string, Set<Watcher>>();

  add(path: string, watcher: Watcher): void {
    this.#watchers.set(path, (this.#watchers.get(path) ?? new Set<Watcher>()).add(watcher));
  }

  delete(path: string, watcher: Watcher): void {
    const watchers = this.#watchers.get(path);
    watchers?.delete(watcher);
    if (watchers?.size === 0) this.#watchers.delete(path);
  }

  get paths(): string[] {
    return [...this.#watchers.keys()];
  }

  has(path: string): boolean {
    return this.#watchers.has(path);
  }

  fire(path: string): void {
    for (const watcher of this.#watchers.get(path) ?? []) watcher(path);
  }

  /** Calls every watcher. A server's watches end with the socket, so changes during a disconnect are never reported. */
  fireAll(): void {
    const everyone = new Set([...this.#watchers.values()].flatMap((watchers) => [...watchers]));
    for (const watcher of everyone) watcher();
  }
}
