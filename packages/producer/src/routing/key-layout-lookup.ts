import { setTimeout } from '@metaq/common/async';
import type { Cluster, TopicRoute } from '@metaq/common/client';
import { KEY_HASH, type KeyLayout, MetaqError, parsePartition, quote } from '@metaq/common/protocol';
import { ASK_AGAIN_MS } from './discovery/discovery.ts';

/** Finds a topic's key layout. If the topic has none yet, it asks the brokers in turn to create one. */
export class KeyLayoutLookup {
  readonly #cluster: Cluster;
  readonly #onChange: () => void;
  #answer: KeyLayout | MetaqError | undefined;
  #isAsking = false;
  #tries = 0;

  /** `onChange` is called when `check` may have a new result. */
  constructor(cluster: Cluster, onChange: () => void) {
    this.#cluster = cluster;
    this.#onChange = onChange;
  }

  /** Returns the layout, an error if there will be none, or a sentence about why there is none yet. */
  check(route: TopicRoute): KeyLayout | MetaqError | string {
    const answer = route.keys ?? this.#answer;
    if (answer instanceof MetaqError && !answer.retriable) {
      this.#answer = undefined;
      return answer;
    }
    if (answer && !(answer instanceof MetaqError)) {
      if (answer.hash === KEY_HASH) return answer;
      const text = `The keys of ${quote(route.name)} use the hash ${quote(answer.hash)}. Upgrade metaq here.`;
      return new MetaqError('UNSUPPORTED_VERSION', text);
    }
    if (!this.#isAsking) this.#ask(route);
    return answer?.message ?? `No broker has pinned the keys of the topic ${quote(route.name)}.`;
  }

  #ask({ name, writable }: TopicRoute): void {
    const brokerIds = new Set(writable.map((partition) => parsePartition(partition).brokerId));
    const links = [...brokerIds].map((id) => this.#cluster.link(id)).filter((link) => link.status === 'up');
    const link = links[this.#tries % links.length];
    if (!link) return;
    this.#tries++;
    this.#isAsking = true;
    const conclude = (answer: KeyLayout | MetaqError): void => {
      this.#answer = answer;
      this.#isAsking = false;
      this.#onChange();
    };
    link.connection.request('pinKeys', { topic: name }).then(
      ({ reply }) => conclude(reply.keys),
      (error: MetaqError) =>
        error.retriable ? setTimeout(conclude, ASK_AGAIN_MS, error).unref() : conclude(error),
    );
  }
}
