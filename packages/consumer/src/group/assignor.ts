import { isDeepStrictEqual } from 'node:util';
import type { Routes, TopicRoute } from '@metaq/common/client';
import { type Logger, MetaqError, type Partition, quote } from '@metaq/common/protocol';
import type { MemberName } from './membership.ts';
import { type AssignmentStrategy, type Subscriber, spansTopics } from './strategies.ts';

/**
 * Runs the group's strategy and keeps this member's assignment. It runs it again only when members or partitions
 * change.
 */
export class Assignor {
  /** Why the strategy's last run failed. The assignment from before stays in force meanwhile. */
  failure: MetaqError | undefined;
  readonly #strategy: AssignmentStrategy;
  readonly #routes: Routes;
  readonly #name: MemberName;
  readonly #logger: Logger;
  #members: readonly Subscriber[] = [];
  #used = new Map<string, TopicRoute | undefined>();
  #partitions = new Map<string, Partition[]>();
  #isStale = false;
  #isIdle = false;

  constructor(strategy: AssignmentStrategy, routes: Routes, name: MemberName, logger: Logger) {
    this.#strategy = strategy;
    this.#routes = routes;
    this.#name = name;
    this.#logger = logger;
    routes.on('change', (topic) => {
      this.#isStale ||= topic !== undefined;
    });
  }

  /** `members` are sorted by id, and empty while this consumer is not one of them. */
  setMembers(members: readonly Subscriber[]): void {
    this.#isStale ||= !isDeepStrictEqual(members, this.#members);
    this.#members = members;
  }

  of(route: TopicRoute): readonly Partition[] {
    if (this.#used.has(route.name) && this.#used.get(route.name) !== route) this.#isStale = true;
    this.update();
    return this.#partitions.get(route.name) ?? [];
  }

  update(): void {
    if (!this.#isStale) return;
    this.#isStale = false;
    const { consumerId } = this.#name;
    const own = this.#members.find((member) => member.consumerId === consumerId)?.topics ?? [];
    const topics = spansTopics(this.#strategy) ? this.#members.flatMap((member) => member.topics) : own;
    const former = this.#used;
    this.#used = new Map([...new Set(topics)].sort().map((topic) => [topic, this.#routeOf(topic)]));
    for (const topic of former.keys()) if (!this.#used.has(topic)) this.#routes.unwatch(topic, this);
    const partitions = [...this.#used].flatMap(
      ([topic, route]) => route?.readable.map((partition) => ({ topic, partition })) ?? [],
    );
    try {
      const assignments = partitions.length === 0 ? [] : this.#strategy.assign(this.#members, partitions);
      const mine = assignments.filter((assignment) => assignment.consumerId === consumerId);
      this.#partitions = new Map(own.map((topic) => [topic, []]));
      for (const { topic, partition } of mine) this.#partitions.get(topic)?.push(partition);
      this.failure = undefined;
      this.#noteIdle(mine.length === 0 && own.some((topic) => this.#used.get(topic)), partitions.length);
    } catch (error) {
      if (!(error instanceof MetaqError)) throw error;
      if (error.message !== this.failure?.message) this.#logger.error({ err: error }, error.message);
      this.failure = error;
    }
  }

  #routeOf(topic: string): TopicRoute | undefined {
    const route = this.#routes.topic(topic);
    // The topic may be one that only another member reads. The routes report a change once they have loaded it.
    if (!route) this.#routes.watch(topic, this).catch(() => {});
    return route;
  }

  #noteIdle(isIdle: boolean, partitions: number): void {
    if (isIdle && !this.#isIdle) {
      this.#logger.warn(
        this.#name,
        `This member of ${quote(this.#name.group)} is idle: the strategy ${quote(this.#strategy.name)} gives it ` +
          `no partition, with ${this.#members.length} members for ${partitions}. It stands by in case another leaves.`,
      );
    }
    this.#isIdle = isIdle;
  }
}
