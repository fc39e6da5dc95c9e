import { type BrokerAccess, BrokerLink } from '@metaq/common/client';
import { hasCode } from '@metaq/common/protocol';
import type { ReplicaNode } from '@metaq/common/registry';
import type { Message } from './core/messages.ts';
import { encodeMessage } from './wire.ts';

export interface Identity {
  clusterId: string;
  brokerId: number;
  storageId: string;
  access?: BrokerAccess;
}

export interface PeerListener {
  /** Its port refuses connections, or belongs to another. */
  onRefused(peer: string): void;
  onGreeted(peer: string): void;
}

/** A connection to each other replica, for what this one tells it. Their answers come over their own. */
export class Peers {
  readonly #identity: Identity;
  readonly #listener: PeerListener;
  readonly #links = new Map<string, BrokerLink>();

  constructor(identity: Identity, listener: PeerListener) {
    this.#identity = identity;
    this.#listener = listener;
  }

  get count(): number {
    return this.#links.size;
  }

  has(peer: string): boolean {
    return this.#links.has(peer);
  }

  /** Connects to these members, and to no others. */
  follow(members: readonly ReplicaNode[]): void {
    const { storageId: from, brokerId, clusterId, access } = this.#identity;
    for (const [peer, link] of this.#links) {
      if (members.some(({ storageId }) => storageId === peer)) continue;
      link.close();
      this.#links.delete(peer);
    }
    for (const { storageId: to, host, port } of members.filter(({ storageId }) => storageId !== from)) {
      const target = { host, port, brokerId, clusterId, replicas: { from, to }, ...access };
      const link = this.#links.get(to);
      if (link) link.retarget(target);
      else this.#links.set(to, new BrokerLink(target, () => this.#onChange(to)));
    }
  }

  /** Dropped if the link is down. */
  send(to: string, message: Message): void {
    const state = this.#links.get(to)?.state;
    if (state?.status !== 'up') return;
    const { fields, body, release } = encodeMessage(message);
    state.connection.notify([0, 'replicate', fields], body, release);
  }

  close(): void {
    this.follow([]);
  }

  #onChange(peer: string): void {
    const state = this.#links.get(peer)?.state;
    if (state?.status === 'up') this.#listener.onGreeted(peer);
    if (state?.status !== 'down') return;
    if (hasCode(state.reason.cause, 'ECONNREFUSED') || hasCode(state.reason, 'WRONG_BROKER'))
      this.#listener.onRefused(peer);
  }
}
