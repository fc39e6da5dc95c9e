import { clearInterval, setInterval } from '@metaq/common/async';
import { checkName, type MetaqError } from '@metaq/common/protocol';
import type { MessageKind } from '../batching/context.ts';
import { closed } from '../send-errors.ts';
import { type RoutingContext, TopicRouter } from './topic-router.ts';

interface OpenRouter {
  topic: string;
  kind: MessageKind;
  router: TopicRouter;
  /** How many sweeps for idle routers had run when this one was last used. */
  usedAtSweep: number;
}

/** This many routers stay however long they are idle, so that a rare send still works while ZooKeeper is down. */
const KEPT_ROUTERS = 100;

/**
 * Owns a producer's routers: one for each topic and kind of message in use. A router is closed when its topic has been
 * deleted or has long been idle, and the next send opens another.
 */
export class TopicRouters {
  readonly #context: Omit<RoutingContext, 'kind'>;
  readonly #byTopic = new Map<string, OpenRouter[]>();
  readonly #sweeper: NodeJS.Timeout;
  #sweeps = 0;
  /** New routers start above every sequence number that closed ones used, or brokers would take batches for retries. */
  #firstSequence = 0;
  /** The router of the previous send, which is usually that of the next. */
  #latest: OpenRouter | undefined;

  constructor(context: Omit<RoutingContext, 'kind'>) {
    this.#context = context;
    context.cluster.onChange((topic) => {
      for (const { router } of topic === undefined ? this.#all : (this.#byTopic.get(topic) ?? []))
        router.scheduleUpdate();
    });
    this.#sweeper = setInterval(() => this.#closeIdle(), context.settings.topicIdleMs).unref();
  }

  get all(): TopicRouter[] {
    return this.#all.map(({ router }) => router);
  }

  /** Returns the router for a topic and a kind of message, and opens it if necessary. */
  get(topic: string, kind: MessageKind): TopicRouter {
    if (this.#latest === undefined || this.#latest.topic !== topic || this.#latest.kind !== kind) {
      this.#latest = this.#byTopic.get(topic)?.find((open) => open.kind === kind) ?? this.#open(topic, kind);
      this.#latest.usedAtSweep = this.#sweeps;
    }
    return this.#latest.router;
  }

  /** Fails the unsettled messages whose signal or transaction has been aborted. */
  dropAborted(): void {
    for (const router of this.all) router.dropAborted();
  }

  /** Fails every unsettled message. */
  close(reason: MetaqError): void {
    clearInterval(this.#sweeper);
    for (const router of this.all) router.close(reason);
    this.#latest = undefined;
    this.#byTopic.clear();
  }

  get #all(): OpenRouter[] {
    return [...this.#byTopic.values()].flat();
  }

  #open(topic: string, kind: MessageKind): OpenRouter {
    checkName('topic', topic);
    const router = new TopicRouter({ ...this.#context, kind }, topic, this.#firstSequence, () =>
      this.#closeOne(open),
    );
    const open = { topic, kind, router, usedAtSweep: this.#sweeps };
    this.#byTopic.set(topic, [...(this.#byTopic.get(topic) ?? []), open]);
    return open;
  }

  /** Closes the idle routers that have not been used since the last sweep, except the most recently used. */
  #closeIdle(): void {
    if (!this.#context.cluster.canReadRoutes()) return;
    const all = this.#all.sort((a, b) => b.usedAtSweep - a.usedAtSweep);
    for (const open of all.slice(KEPT_ROUTERS)) {
      if (open.usedAtSweep < this.#sweeps && open.router.isIdle) this.#closeOne(open);
    }
    this.#sweeps++;
    this.#latest = undefined;
  }

  #closeOne({ topic, router }: OpenRouter): void {
    router.close(closed());
    this.#firstSequence = Math.max(this.#firstSequence, router.nextSequence);
    this.#latest = undefined;
    const others = this.#byTopic.get(topic)?.filter((open) => open.router !== router) ?? [];
    this.#byTopic.set(topic, others);
    if (others.length > 0) return;
    this.#byTopic.delete(topic);
    this.#context.cluster.unwatch(topic);
  }
}
