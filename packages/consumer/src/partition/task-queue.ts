/** What the window needs to know of a message. */
export interface Queued {
  readonly key: string | undefined;
  readonly bytes: number;
}

/** Some work's place in a window. Only the window writes its fields. */
export class Task<Work> {
  readonly work: Work;
  readonly keys: string[] = [];
  bytes = 0;
  /** How many earlier tasks it waits for, and the later ones that wait for it. */
  blockers = 0;
  readonly blocked: Task<Work>[] = [];
  earlier: Task<Work> | undefined;
  later: Task<Work> | undefined;
  nextReady: Task<Work> | undefined;

  constructor(work: Work) {
    this.work = work;
  }
}

/**
 * The unfinished work of a partition, oldest first. A task is ready once every earlier one that shares a key with
 * it has finished. A finished task is forgotten at once, so a slow key costs only the memory of its own messages.
 */
export class TaskWindow<Work> {
  /** Of the tasks that are not running. */
  waitingBytes = 0;
  #oldest: Task<Work> | undefined;
  #newest: Task<Work> | undefined;
  #firstReady: Task<Work> | undefined;
  #lastReady: Task<Work> | undefined;
  readonly #newestOfKey = new Map<string, Task<Work>>();

  get oldest(): Work | undefined {
    return this.#oldest?.work;
  }

  add(work: Work, messages: readonly Queued[]): void {
    const task = new Task(work);
    for (const { key, bytes } of messages) {
      task.bytes += bytes;
      if (key === undefined) continue;
      const before = this.#newestOfKey.get(key);
      if (before === task) continue;
      this.#newestOfKey.set(key, task);
      task.keys.push(key);
      if (!before || before.blocked.at(-1) === task) continue;
      before.blocked.push(task);
      task.blockers++;
    }
    task.earlier = this.#newest;
    if (this.#newest) this.#newest.later = task;
    else this.#oldest = task;
    this.#newest = task;
    this.waitingBytes += task.bytes;
    if (task.blockers === 0) this.makeReady(task);
  }

  /** The task that has been ready for longest. It is running until it is set aside or finished. */
  start(): Task<Work> | undefined {
    const task = this.#firstReady;
    if (!task) return undefined;
    this.#firstReady = task.nextReady;
    if (!task.nextReady) this.#lastReady = undefined;
    task.nextReady = undefined;
    this.waitingBytes -= task.bytes;
    return task;
  }

  /** A running task stops, and keeps its keys. It starts again after `makeReady`. */
  setAside(task: Task<Work>): void {
    this.waitingBytes += task.bytes;
  }

  makeReady(task: Task<Work>): void {
    if (this.#lastReady) this.#lastReady.nextReady = task;
    else this.#firstReady = task;
    this.#lastReady = task;
  }

  finish(task: Task<Work>): void {
    const { earlier, later } = task;
    if (earlier) earlier.later = later;
    else this.#oldest = later;
    if (later) later.earlier = earlier;
    else this.#newest = earlier;
    task.earlier = task.later = undefined;
    for (const key of task.keys) if (this.#newestOfKey.get(key) === task) this.#newestOfKey.delete(key);
    for (const next of task.blocked.splice(0)) if (--next.blockers === 0) this.makeReady(next);
  }
}
