/** A task with its links in the queue. Only the queue writes these fields. */
export class QueuedTask<Task> {
  readonly task: Task;
  readonly keys: string[] = [];
  bytes = 0;
  /** How many earlier tasks this one waits for, because they share a key with it. */
  blockers = 0;
  /** The later tasks that wait for this one. */
  readonly blocked: QueuedTask<Task>[] = [];
  earlier: QueuedTask<Task> | undefined;
  later: QueuedTask<Task> | undefined;
  nextReady: QueuedTask<Task> | undefined;

  constructor(task: Task) {
    this.task = task;
  }
}

/**
 * The unfinished tasks of a partition, oldest first. A task is ready once every earlier one that shares a key with
 * it has finished. A finished task is forgotten at once, so a slow key costs only the memory of its own messages.
 */
export class KeyOrderedTaskQueue<Task> {
  /** The size of the messages of all tasks that are not running. */
  waitingBytes = 0;
  #oldest: QueuedTask<Task> | undefined;
  #newest: QueuedTask<Task> | undefined;
  #firstReady: QueuedTask<Task> | undefined;
  #lastReady: QueuedTask<Task> | undefined;
  readonly #newestOfKey = new Map<string, QueuedTask<Task>>();

  get oldest(): Task | undefined {
    return this.#oldest?.task;
  }

  add(task: Task, messages: readonly { key: string | undefined; bytes: number }[]): void {
    const queued = new QueuedTask(task);
    for (const { key, bytes } of messages) {
      queued.bytes += bytes;
      if (key === undefined) continue;
      const before = this.#newestOfKey.get(key);
      if (before === queued) continue;
      this.#newestOfKey.set(key, queued);
      queued.keys.push(key);
      if (!before || before.blocked.at(-1) === queued) continue;
      before.blocked.push(queued);
      queued.blockers++;
    }
    queued.earlier = this.#newest;
    if (this.#newest) this.#newest.later = queued;
    else this.#oldest = queued;
    this.#newest = queued;
    this.waitingBytes += queued.bytes;
    if (queued.blockers === 0) this.makeReady(queued);
  }

  /** Returns the task that has been ready for longest. It counts as running until it is set aside or finished. */
  start(): QueuedTask<Task> | undefined {
    const queued = this.#firstReady;
    if (!queued) return undefined;
    this.#firstReady = queued.nextReady;
    if (!queued.nextReady) this.#lastReady = undefined;
    queued.nextReady = undefined;
    this.waitingBytes -= queued.bytes;
    return queued;
  }

  /** Stops a running task, which goes on blocking its keys. It starts again after `makeReady`. */
  setAside(queued: QueuedTask<Task>): void {
    this.waitingBytes += queued.bytes;
  }

  makeReady(queued: QueuedTask<Task>): void {
    if (this.#lastReady) this.#lastReady.nextReady = queued;
    else this.#firstReady = queued;
    this.#lastReady = queued;
  }

  finish(queued: QueuedTask<Task>): void {
    const { earlier, later } = queued;
    if (earlier) earlier.later = later;
    else this.#oldest = later;
    if (later) later.earlier = earlier;
    else this.#newest = earlier;
    queued.earlier = queued.later = undefined;
    for (const key of queued.keys) if (this.#newestOfKey.get(key) === queued) this.#newestOfKey.delete(key);
    for (const next of queued.blocked.splice(0)) if (--next.blockers === 0) this.makeReady(next);
  }
}
