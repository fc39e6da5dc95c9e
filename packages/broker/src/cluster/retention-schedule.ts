import { type Clock, CONFIRMATION_MS } from '../clock.ts';
import { nextRetentionRun } from '../config/index.ts';
import type { LogStore } from '../log/log-store.ts';
import type { RetentionPolicy } from '../log/upkeep/retention.ts';
import type { HostedTopics } from './hosted-topics.ts';

const TICK_MS = 1000;

/** Applies each topic's retention when its `deleteWhen` says. */
export class RetentionSchedule {
  readonly #topics: HostedTopics;
  readonly #store: LogStore;
  readonly #clock: Clock;
  readonly #ticker: NodeJS.Timeout;
  /** By `deleteWhen` line, which most topics share. */
  readonly #dueMs = new Map<string | undefined, number>();
  #running: Promise<void> | undefined;
  #lastRunMs = 0;
  #isStopped = false;

  constructor(topics: HostedTopics, store: LogStore, clock: Clock) {
    this.#clock = clock;
    this.#topics = topics;
    this.#store = store;
    this.#ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    clearInterval(this.#ticker);
    await this.#running;
  }

  #tick(): void {
    this.#running ??= this.#run().finally(() => {
      this.#running = undefined;
    });
  }

  async #run(): Promise<void> {
    const nowMs = this.#clock.nowMs();
    // After the clock has been set back, the runs that were planned are too far away.
    if (nowMs < this.#lastRunMs) this.#dueMs.clear();
    this.#lastRunMs = nowMs;
    const topics = this.#topics.all;
    const due = new Set<string | undefined>();
    for (const line of new Set(topics.map(({ settings }) => settings.deleteWhen))) {
      const dueMs = this.#dueMs.get(line);
      if (dueMs !== undefined && nowMs < dueMs) continue;
      if (dueMs !== undefined) due.add(line);
      this.#dueMs.set(line, nextRetentionRun(line, nowMs) ?? Number.POSITIVE_INFINITY);
    }
    // A full disk does not wait for the schedule.
    const isFull = this.#store.problem?.code === 'DISK_FULL';
    for (const topic of topics.filter(({ settings }) => isFull || due.has(settings.deleteWhen))) {
      for (let index = 0; index < topic.stored.partitions; index++) {
        if (this.#isStopped || !this.#store.isOpen) return;
        // While this ran, the topic may have been given a longer retention, or deleted.
        const current = this.#topics.withId(topic.stored.id);
        if (current) await this.#store.current.retain(current.log(index), this.#safely(current.retention));
      }
    }
  }

  /** A broker that started while its clock was days ahead must not delete by age. A brief retention cannot wait. */
  #safely(policy: RetentionPolicy): RetentionPolicy {
    if (this.#clock.isConfirmed || policy.ageMs <= CONFIRMATION_MS) return policy;
    return { ...policy, ageMs: Number.POSITIVE_INFINITY };
  }
}
