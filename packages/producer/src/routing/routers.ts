import { clearInterval, setInterval } from '@metaq/common/async';
import { Cluster } from '@metaq/common/client';
import { checkName, type MetaqError } from '@metaq/common/protocol';
import type { Context } from '../context.ts';
import { closed } from '../settling/failures.ts';
import { TopicRouter } from './topic-router.ts';

interface OpenRouter {
  topic: string;
  isDelayed: boolean;
  router: TopicRouter;
  /** How many sweeps had run when it was last used. */
  usedAtSweep: number;
}

/** This many routers stay however long they are idle, so that a rare send still works while ZooKeeper is down. */
const KEPT_ROUTERS = 100;

/**
 * A producer's routers: for each topic in use, one for its plain messages and one for its delayed ones. A router is
 * closed when its topic has been deleted or has long been idle, and the next send opens another.
 */
export class Routers {
  readonly #context: Context;
  readonly #delayedContext: Context;
  readonly #plain = new Map<string, OpenRouter>();
  readonly #delayed = new Map<string, OpenRouter>();
  readonly #sweeper: NodeJS.Timeout;
  #sweeps = 0;
  /**
   * It is above every sequence number that a closed router has used. Brokers still remember those, and would take a
   * new batch with one of them for a retry.
   */
  #firstSequence = 0;
  /** Most sends go where the one before went. */
  #latest: OpenRouter | undefined;

  constructor(context: Context) {
    this.#context = context;
    // A delayed message comes once only, so one that a lost broker may have stored waits for that broker.
    this.#delayedContext = {
      ...context,
      isDelayed: true,
      settings: { ...context.settings, onUnknown: 'wait' },
    };
    const changes: { on(event: 'change', listener: (topic?: string) => void): unknown } = context.cluster;
    changes.on('change', (topic) => {
      for (const open of topic === undefined ? this.#all : [this.#plain.get(topic), this.#delayed.get(topic)])
        open?.router.review();
    });
    this.#sweeper = setInterval(() => this.#closeIdle(), context.settings.topicIdleMs).unref();
  }

  get all(): TopicRouter[] {
    return this.#all.map(({ router }) => router);
  }

  plain(topic: string): TopicRouter {
    if (this.#latest === undefined || this.#latest.topic !== topic) this.#latest = this.#use(topic, false);
    return this.#latest.router;
  }

  delayed(topic: string): TopicRouter {
    return this.#use(topic, true).router;
  }

  /** Fails all that is unsettled. */
  close(reason: MetaqError): void {
    clearInterval(this.#sweeper);
    for (const router of this.all) router.close(reason);
    this.#latest = undefined;
    this.#plain.clear();
    this.#delayed.clear();
  }

  get #all(): OpenRouter[] {
    return [...this.#plain.values(), ...this.#delayed.values()];
  }

  #use(topic: string, isDelayed: boolean): OpenRouter {
    const open = (isDelayed ? this.#delayed : this.#plain).get(topic) ?? this.#open(topic, isDelayed);
    open.usedAtSweep = this.#sweeps;
    return open;
  }

  #open(topic: string, isDelayed: boolean): OpenRouter {
    checkName('topic', topic);
    const context = isDelayed ? this.#delayedContext : this.#context;
    const router = new TopicRouter(context, topic, this.#firstSequence, () => this.#closeOne(open));
    const open = { topic, isDelayed, router, usedAtSweep: this.#sweeps };
    (isDelayed ? this.#delayed : this.#plain).set(topic, open);
    return open;
  }

  /** Closes the routers that have not been used since the last sweep, the least recently used first. */
  #closeIdle(): void {
    const { cluster } = this.#context;
    // Without ZooKeeper, a route that is given up cannot be read again.
    if (cluster instanceof Cluster && !cluster.registry.connected) return;
    const all = this.#all.sort((a, b) => b.usedAtSweep - a.usedAtSweep);
    for (const open of all.slice(KEPT_ROUTERS)) {
      if (open.usedAtSweep < this.#sweeps && open.router.isIdle) this.#closeOne(open);
    }
    this.#sweeps++;
    this.#latest = undefined;
  }

  #closeOne({ topic, isDelayed, router }: OpenRouter): void {
    const { cluster } = this.#context;
    router.close(closed());
    this.#firstSequence = Math.max(this.#firstSequence, router.nextSequence);
    (isDelayed ? this.#delayed : this.#plain).delete(topic);
    this.#latest = undefined;
    const isUnused = !this.#plain.has(topic) && !this.#delayed.has(topic);
    if (isUnused && cluster instanceof Cluster) cluster.routes.unwatch(topic);
  }
}
