import { Cluster } from '@metaq/common/client';
import { checkName, type MetaqError } from '@metaq/common/protocol';
import type { Context } from '../context.ts';
import { TopicRouter } from './topic-router.ts';

/** A producer's routers: for each topic in use, one for its plain messages and one for its delayed ones. */
export class Routers {
  readonly #context: Context;
  readonly #delayedContext: Context;
  readonly #plain = new Map<string, TopicRouter>();
  readonly #delayed = new Map<string, TopicRouter>();
  /** Most sends go where the one before went. */
  #latest: { topic: string; router: TopicRouter } | undefined;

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
      for (const router of topic === undefined
        ? this.all
        : [this.#plain.get(topic), this.#delayed.get(topic)])
        router?.review();
    });
  }

  get all(): TopicRouter[] {
    return [...this.#plain.values(), ...this.#delayed.values()];
  }

  plain(topic: string): TopicRouter {
    if (this.#latest === undefined || this.#latest.topic !== topic)
      this.#latest = {
        topic,
        router: this.#plain.get(topic) ?? this.#open(this.#plain, this.#context, topic),
      };
    return this.#latest.router;
  }

  delayed(topic: string): TopicRouter {
    return this.#delayed.get(topic) ?? this.#open(this.#delayed, this.#delayedContext, topic);
  }

  /** Fails all that is unsettled. */
  close(reason: MetaqError): void {
    for (const router of this.all) router.close(reason);
    this.#latest = undefined;
    this.#plain.clear();
    this.#delayed.clear();
  }

  #open(routers: Map<string, TopicRouter>, context: Context, topic: string): TopicRouter {
    checkName('topic', topic);
    const router = new TopicRouter(context, topic, () => {
      routers.delete(topic);
      this.#latest = undefined;
      const isUnused = !this.#plain.has(topic) && !this.#delayed.has(topic);
      if (isUnused && context.cluster instanceof Cluster) context.cluster.routes.unwatch(topic);
    });
    routers.set(topic, router);
    return router;
  }
}
