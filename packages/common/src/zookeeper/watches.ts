/** Told which of its paths has changed, or, with no path, that any of them may have. */
export type Watcher = (path?: string) => void;

/** Who waits for news of each path. The server's watches fire once, and each reread sets them again. */
export class Watches {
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

  /** A server's watches end with the socket, and nobody is told what changed in between. */
  fireAll(): void {
    const everyone = new Set([...this.#watchers.values()].flatMap((watchers) => [...watchers]));
    for (const watcher of everyone) watcher();
  }
}
