import { type BrokerAccess, isAccessFailure, ReconnectingBrokerLink } from '@metaq/common/client';
import { hasCode, type MetaqError } from '@metaq/common/protocol';
import type { ReplicaNode } from '@metaq/common/zookeeper';
import type { ReplicaMessage } from './core/messages.ts';
import { encodeMessage } from './wire.ts';

export interface ReplicaIdentity {
  clusterId: string;
  brokerId: number;
  storageId: string;
  access?: BrokerAccess;
}

export interface PeerListener {
  /** The peer's port refuses connections, or another process answers on it. */
  onRefused(peer: string): void;
  onConnected(peer: string): void;
  /** TLS or the login has failed between the two replicas. This is reported once, until a connection succeeds. */
  onDenied(reason: MetaqError): void;
}

/** Owns one outgoing connection to each other replica. Messages travel one way, so replies arrive on the peer's own. */
export class PeerConnections {
  readonly #identity: ReplicaIdentity;
  readonly #listener: PeerListener;
  readonly #links = new Map<string, ReconnectingBrokerLink>();
  readonly #denied = new WeakSet<ReconnectingBrokerLink>();

  constructor(identity: ReplicaIdentity, listener: PeerListener) {
    this.#identity = identity;
    this.#listener = listener;
  }

  get count(): number {
    return this.#links.size;
  }

  has(peer: string): boolean {
    return this.#links.has(peer);
  }

  /** Opens connections to these members, and closes those to any others. */
  connectTo(members: readonly ReplicaNode[]): void {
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
      else this.#links.set(to, new ReconnectingBrokerLink(target, () => this.#onChange(to)));
    }
  }

  /** Sends a message, or drops it if the connection is down. */
  send(to: string, message: ReplicaMessage): void {
    const state = this.#links.get(to)?.state;
    if (state?.status !== 'up') return;
    const { fields, body, release } = encodeMessage(message);
    state.connection.notify([0, 'replicate', fields], body, release);
  }

  close(): void {
    this.connectTo([]);
  }

  #onChange(peer: string): void {
    const link = this.#links.get(peer);
    if (!link) return;
    const { state } = link;
    if (state.status === 'up') {
      this.#denied.delete(link);
      this.#listener.onConnected(peer);
    }
    if (state.status !== 'down') return;
    if (isAccessFailure(state.reason) && !this.#denied.has(link)) {
      this.#denied.add(link);
      this.#listener.onDenied(state.reason);
    }
    if (hasCode(state.reason.cause, 'ECONNREFUSED') || hasCode(state.reason, 'WRONG_BROKER'))
      this.#listener.onRefused(peer);
  }
}
