import type { TopicNode } from '@metaq/common/zookeeper';
import { Random } from '../support/random.ts';

export interface Message {
  producerId: number;
  number: number;
  slot: number;
  outcome?: 'acknowledged' | 'unknown';
}

/** The state that the models of one run share: the random source, every version of the topic's node, and the trace. */
export class SharedState {
  readonly random: Random;
  readonly trace: string[] = [];
  readonly versions: TopicNode[] = [];
  readonly live = new Set<string>();
  readonly messages: Message[] = [];
  readonly #counts: Record<string, number>;

  constructor(seed: number, counts: Record<string, number>) {
    this.random = new Random(seed);
    this.#counts = counts;
  }

  get node(): TopicNode {
    return this.versions.at(-1);
  }

  /** As compare-and-set does it: `change` sees the node that stands, whatever its caller last knew. */
  changeKeys(change: (node: TopicNode) => TopicNode['keys']): boolean {
    const keys = change(this.node);
    if (keys) this.versions.push({ ...this.node, keys });
    return keys !== undefined;
  }

  note(event: string, detail = ''): void {
    this.#counts[event] = (this.#counts[event] ?? 0) + 1;
    this.trace.push(`${event} ${detail}`);
  }
}

/** One actor's watch on the topic's node. It lags, and may skip versions. */
export class StaleView {
  readonly #shared: SharedState;
  #version: number;

  constructor(shared: SharedState) {
    this.#shared = shared;
    this.#version = shared.versions.length - 1;
  }

  get node(): TopicNode {
    return this.#shared.versions[this.#version];
  }

  catchUp(): void {
    const { random, versions } = this.#shared;
    this.#version = random.int(this.#version, versions.length - 1);
  }
}
