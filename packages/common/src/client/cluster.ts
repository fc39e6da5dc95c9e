import { EventEmitter } from 'node:events';
import { clearTimeout, performance, setTimeout } from '../async/index.ts';
import { type Logger, MetaqError } from '../protocol/index.ts';
import {
  type EphemeralScope,
  type HostPort,
  prefetchHost,
  Registry,
  type ReplicaNode,
} from '../zookeeper/index.ts';
import { BROKER_USER, type BrokerAccess } from './access.ts';
import { type LinkState, ReconnectingBrokerLink } from './broker-link.ts';
import { BrokerConnection, type BrokerTarget } from './connection.ts';
import { FollowerProber } from './follower-prober.ts';
import type { HealthProblem } from './health.ts';
import type { ClientSettings } from './options.ts';
import { type BrokerRoute, Routes } from './routes.ts';

/** A leader failover that takes no longer than this is not logged as a warning. */
const TAKEOVER_MS = 5000;

/**
 * This is a client's access to the cluster. It owns the ZooKeeper connection, the routes that are watched there, and a
 * link to each broker that the client has asked for.
 *
 * The event `change` names the topic whose route changed, or nothing when a broker or a link changed. When a link
 * breaks, the event comes before the requests in flight are rejected.
 */
export class ClusterClient extends EventEmitter<{ change: [topic?: string]; close: [] }> {
  readonly registry: Registry;
  readonly routes: Routes;
  readonly #access: BrokerAccess;
  readonly #logger: Logger;
  readonly #links = new Map<number, ReconnectingBrokerLink>();
  /** Holds the brokers whose outage has been logged, each with the timer that warns if no replica takes over. */
  readonly #lost = new Map<number, NodeJS.Timeout | undefined>();
  readonly #followerProbers = new Map<number, FollowerProber>();
  #closing: Promise<void> | undefined;

  /** Resolves once the list of brokers, which may be empty, has been read from ZooKeeper. */
  static async open(
    { auth, tls, ...settings }: ClientSettings,
    scope: EphemeralScope = null,
  ): Promise<ClusterClient> {
    const { zookeeper, zookeeperAuth, sessionTimeoutMs, logger } = settings;
    const registry = await Registry.connect({ zookeeper, zookeeperAuth, sessionTimeoutMs, logger, scope });
    try {
      return new ClusterClient(registry, await Routes.open(registry, logger), { auth, tls }, logger);
    } catch (error) {
      await registry.close();
      throw error;
    }
  }

  private constructor(registry: Registry, routes: Routes, access: BrokerAccess, logger: Logger) {
    super();
    this.setMaxListeners(0);
    this.registry = registry;
    this.routes = routes;
    this.#access = access;
    this.#logger = logger;
    routes.on('change', (topic) => {
      if (topic === undefined) this.#followBrokers();
      this.emit('change', topic);
    });
  }

  get hasLogin(): boolean {
    return this.#access.auth !== undefined;
  }

  /** Returns the state of the link to a broker. The first call opens the link, which stays open from then on. */
  link(brokerId: number): LinkState {
    const link = this.#links.get(brokerId);
    if (link) return link.state;
    if (this.#closing) return { status: 'down', reason: new MetaqError('CLOSED', 'The client is closed.') };
    const broker = this.routes.brokers.get(brokerId);
    if (!broker) {
      const text = `Broker ${brokerId} is not available: it is not registered in ZooKeeper.`;
      return {
        status: 'down',
        reason: new MetaqError('BROKER_UNAVAILABLE', text, { outcome: 'not-written' }),
      };
    }
    const opened = new ReconnectingBrokerLink(this.#targetOf(broker), () => this.#onLinkChange(brokerId));
    this.#links.set(brokerId, opened);
    return opened.state;
  }

  /** Returns the connection to a broker's leader, or `undefined` while the link is not up. */
  connection(brokerId: number): BrokerConnection | undefined {
    const link = this.link(brokerId);
    return link.status === 'up' ? link.connection : undefined;
  }

  /**
   * Waits up to `timeoutMs` for a link's first connection attempt, and rejects with the reason if the link is down.
   * A link that is down may be about to follow a broker that has just registered, so it is given `reconnectMs`.
   */
  async waitForConnection(brokerId: number, timeoutMs: number, reconnectMs = 0): Promise<BrokerConnection> {
    await this.lookUp(brokerId);
    for (const startMs = performance.now(); ; ) {
      const link = this.link(brokerId);
      if (link.status === 'up') return link.connection;
      const isRegistered = !this.#closing && this.routes.brokers.get(brokerId)?.registered;
      const limitMs = link.status === 'connecting' ? timeoutMs : isRegistered ? reconnectMs : 0;
      const leftMs = Math.ceil(startMs + limitMs - performance.now());
      if (leftMs > 0) await this.nextChange(leftMs);
      else if (link.status === 'down') throw link.reason;
      else {
        const text = `Broker ${brokerId} did not answer within ${timeoutMs} ms.`;
        throw new MetaqError('TIMEOUT', text, { outcome: 'not-written' });
      }
    }
  }

  /** Resolves once the broker's name has been looked up, so that a slow resolver is not taken for a slow broker. */
  async lookUp(brokerId: number): Promise<void> {
    const broker = this.routes.brokers.get(brokerId);
    if (broker && this.link(brokerId).status === 'connecting')
      await prefetchHost(this.#targetOf(broker).host);
  }

  /** Resolves at the next `change` event, when the cluster is closed, or after `timeoutMs`. */
  nextChange(timeoutMs: number): Promise<void> {
    return new Promise((resolve) => {
      const done = (): void => {
        clearTimeout(timer);
        this.off('change', done).off('close', done);
        resolve();
      };
      const timer = setTimeout(done, timeoutMs);
      this.on('change', done).on('close', done);
    });
  }

  /** Tells whether another replica could take over from this broker's leader, by what ZooKeeper last said. */
  hasStandby(brokerId: number): boolean {
    return (this.routes.brokers.get(brokerId)?.inSync ?? 1) > 1;
  }

  addressOf({ host, port, advertised }: ReplicaNode): HostPort {
    return advertised && !this.#isInBroker ? advertised : { host, port };
  }

  /** Opens a connection to one replica, whether it leads or not. The caller must close it. */
  connectTo(brokerId: number, replicaId: number, { host, port }: HostPort): BrokerConnection {
    const leader = this.routes.brokers.get(brokerId);
    // A replica of version 0.1.0 registers its address for clients only while it leads.
    const route =
      leader?.registered && leader.replicaId === replicaId ? leader : { id: brokerId, host, port };
    return new BrokerConnection({ ...this.#targetOf(route), replicaId });
  }

  /** Lists the problems with ZooKeeper and its nodes. Broken links are left to the callers that need those brokers. */
  problems(): HealthProblem[] {
    const reasons = this.routes.faults.map(({ message }) => message);
    if (!this.registry.connected) reasons.unshift(`ZooKeeper at ${this.registry.address} is not available.`);
    return reasons.map((reason) => ({ reason }));
  }

  /** Rejects the requests in flight and ends the ZooKeeper session. It never rejects, and no `change` event follows. */
  close(): Promise<void> {
    if (this.#closing) return this.#closing;
    this.emit('close');
    this.removeAllListeners();
    this.routes.close();
    this.#closing = this.registry.close();
    for (const link of this.#links.values()) link.close();
    for (const warning of this.#lost.values()) clearTimeout(warning);
    for (const prober of this.#followerProbers.values()) prober.stop();
    return this.#closing;
  }

  /** A link outlives its broker's registration: a broker that has lost ZooKeeper still serves. */
  #followBrokers(): void {
    for (const [brokerId, link] of this.#links) {
      const broker = this.routes.brokers.get(brokerId);
      if (broker?.registered) link.retarget(this.#targetOf(broker));
    }
  }

  /**
   * A client inside a broker uses the brokers' internal addresses, since advertised ones may not work from a container.
   */
  get #isInBroker(): boolean {
    return this.#access.auth?.user === BROKER_USER;
  }

  #targetOf(route: Pick<BrokerRoute, 'id' | 'host' | 'port' | 'peer'>): BrokerTarget {
    const { host, port } = route.peer && this.#isInBroker ? route.peer : route;
    return { host, port, brokerId: route.id, clusterId: this.routes.clusterId, ...this.#access };
  }

  #onLinkChange(brokerId: number): void {
    const state = this.link(brokerId);
    if (state.status === 'down' && !this.#lost.has(brokerId)) {
      this.#lost.set(brokerId, this.#reportOutage(brokerId, state.reason));
    } else if (state.status === 'up' && this.#lost.has(brokerId)) {
      clearTimeout(this.#lost.get(brokerId));
      this.#lost.delete(brokerId);
      this.#logger.info({ brokerId }, `Broker ${brokerId} is available again.`);
    }
    this.#updateFollowerProber(brokerId, state);
    this.emit('change');
  }

  #updateFollowerProber(brokerId: number, { status }: LinkState): void {
    const prober = this.#followerProbers.get(brokerId);
    const canHandOver = this.hasStandby(brokerId) && this.routes.brokers.get(brokerId)?.registered;
    if (status === 'up' || !canHandOver) {
      prober?.stop();
      this.#followerProbers.delete(brokerId);
    } else if (!prober && !this.#isInBroker) {
      const dial = (replica: ReplicaNode): BrokerConnection =>
        new BrokerConnection(this.#targetOf({ id: brokerId, ...this.addressOf(replica) }));
      this.#followerProbers.set(brokerId, new FollowerProber(this.registry, brokerId, dial));
    }
  }

  #reportOutage(brokerId: number, { message }: MetaqError): NodeJS.Timeout | undefined {
    const warn = (): undefined => void this.#logger.warn({ brokerId }, `${message} Reconnecting.`);
    if (!this.hasStandby(brokerId)) return warn();
    this.#logger.info({ brokerId }, `${message} Waiting for another replica to take over.`);
    return setTimeout(warn, TAKEOVER_MS).unref();
  }
}
