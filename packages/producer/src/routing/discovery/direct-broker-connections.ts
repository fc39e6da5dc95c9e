import { EventEmitter, once } from 'node:events';
import { clearInterval, clearTimeout, setInterval, setTimeout, timeoutSignal } from '@metaq/common/async';
import {
  type BrokerConnection,
  type BrokerTarget,
  type ClientSettings,
  type HealthProblem,
  isAccessFailure,
  type LinkState,
} from '@metaq/common/client';
import { type Logger, MetaqError, type ReplyOf } from '@metaq/common/protocol';
import { parseAddress } from '../../options.ts';
import { BootstrapAddressProber, type DialerOwner } from './bootstrap-address-prober.ts';
import { DirectDiscovery } from './direct-discovery.ts';
import type { ClusterView, Discovery } from './discovery.ts';

interface KnownBroker {
  link: LinkState;
  greeting: ReplyOf<'hello'>;
  /** This timer runs for a short time after a connection is lost, while all addresses are dialled often to find the broker. */
  search?: NodeJS.Timeout;
}

const OPEN_TIMEOUT_MS = 10_000;
/** After a broker is found, its address is dialled this many more times to look for others. That takes about a second. */
const EXPLORING_CALLS = 9;
const SEARCH_MS = 3000;
const POLL_MS = 2000;
/** The longest wait between connections to one address: just after a loss, while a broker is missing, and otherwise. */
const MAX_WAITS_MS = { searching: 50, missing: 1000, complete: 5000 };

/**
 * Finds brokers from a list of addresses, without ZooKeeper, and owns one connection to each. A connection belongs to the
 * broker that answers it, whatever the address, so a batch is retried only on the broker that knows its sequence.
 *
 * `change` is emitted when a link changes, before its requests are rejected. `poll` means that topics should be read
 * again.
 */
export class DirectBrokerConnections
  extends EventEmitter<{ change: [topic?: string]; poll: []; call: [] }>
  implements ClusterView
{
  // Without ZooKeeper there are no registrations or watches, and a route can always be asked for again.
  readonly isRegistered = (): boolean => true;
  readonly canReadRoutes = (): boolean => true;
  readonly unwatch = (): void => {};
  readonly #logger: Logger;
  readonly #brokers = new Map<number, KnownBroker>();
  readonly #dialers: BootstrapAddressProber[];
  readonly #poller = setInterval(() => this.#poll(), POLL_MS);
  /** Broker ids under which two different brokers have answered. */
  readonly #duplicateIds = new Set<number>();
  #exploration: { dialer: BootstrapAddressProber; callsLeft: number } | undefined;
  #isClosed = false;

  /** Resolves once a broker has answered, and every address has been tried or the search for more brokers has ended. */
  static async open(
    addresses: readonly string[],
    settings: ClientSettings,
  ): Promise<DirectBrokerConnections> {
    const cluster = new DirectBrokerConnections(addresses, settings);
    const signal = timeoutSignal(OPEN_TIMEOUT_MS);
    while (!cluster.#isReady && !cluster.#denial && !signal.aborted)
      await once(cluster, 'call', { signal }).catch(() => {});
    if (cluster.#brokers.size > 0) return cluster;
    const reasons = cluster.#dialers.flatMap(({ lastFailure }) => lastFailure?.message ?? []);
    await cluster.close();
    if (cluster.#denial) throw cluster.#denial;
    const text = `No broker was reached within ${OPEN_TIMEOUT_MS} ms.`;
    const advice =
      "Check the option brokers. It takes a broker's serverPort, usually 8123, and not its kafkaPort.";
    throw new MetaqError('BROKER_UNAVAILABLE', [text, ...reasons, advice].join(' '));
  }

  private constructor(addresses: readonly string[], { auth, tls, logger }: ClientSettings) {
    super();
    this.setMaxListeners(0);
    this.#logger = logger;
    const brokers = this.#brokers;
    const owner: DialerOwner = {
      get maxWaitMs() {
        const lost = [...brokers.values()].filter(({ link }) => link.status !== 'up');
        if (lost.some(({ search }) => search)) return MAX_WAITS_MS.searching;
        return lost.length > 0 || brokers.size === 0 ? MAX_WAITS_MS.missing : MAX_WAITS_MS.complete;
      },
      offer: (connection, greeting, dialer) => this.#adopt(connection, greeting, dialer),
      onClose: (connection, reason) => this.#onClose(connection, reason),
      onCallEnd: (dialer) => this.#onCallEnd(dialer),
    };
    this.#dialers = [...new Set(addresses)].map(
      (text) => new BootstrapAddressProber({ ...(parseAddress(text) as BrokerTarget), auth, tls }, owner),
    );
  }

  /** The ids of all the brokers that have ever answered. */
  get brokerIds(): number[] {
    return [...this.#brokers.keys()].sort((a, b) => a - b);
  }

  /** Whether the cluster is still looking for more brokers behind a load balancer. */
  get isExploring(): boolean {
    return this.#exploration !== undefined;
  }

  /** `brokerId` must be one of `brokerIds`. */
  link(brokerId: number): LinkState {
    return (this.#brokers.get(brokerId) as KnownBroker).link;
  }

  hasStandby(brokerId: number): boolean {
    return (this.#brokers.get(brokerId)?.greeting.inSync ?? 1) > 1;
  }

  /** A load balancer may have cut the connection to a healthy broker, which can still say what it has stored. */
  isSearchingFor(brokerId: number): boolean {
    return this.#brokers.get(brokerId)?.search !== undefined;
  }

  onChange(listener: () => void): void {
    this.on('change', listener);
  }

  discover(topic: string, onChange: () => void): Discovery {
    return new DirectDiscovery(this, topic, onChange);
  }

  withZooKeeper(feature: string): never {
    const text = `${feature} needs ZooKeeper, and this producer was given brokers. Give it the option zookeeper instead.`;
    throw new MetaqError('INVALID_OPTION', text, { outcome: 'not-written' });
  }

  problems(): HealthProblem[] {
    const faults = this.#dialers.flatMap(({ fault }) => fault?.message ?? []);
    return [...faults, ...[...this.#duplicateIds].map(describeDuplicateId)].map((reason) => ({ reason }));
  }

  /** Closes the connections, which rejects their requests. No event is emitted afterwards. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.removeAllListeners();
    clearInterval(this.#poller);
    for (const dialer of this.#dialers) dialer.close();
    for (const { link, search } of this.#brokers.values()) {
      clearTimeout(search);
      if (link.status === 'up') link.connection.close();
    }
  }

  /** The access error, if every address refuses this client. */
  get #denial(): MetaqError | undefined {
    return this.#dialers.every(({ fault }) => isAccessFailure(fault)) ? this.#dialers[0]?.fault : undefined;
  }

  get #isReady(): boolean {
    return this.#brokers.size > 0 && (!this.isExploring || this.#dialers.every(({ hasCalled }) => hasCalled));
  }

  #adopt(connection: BrokerConnection, greeting: ReplyOf<'hello'>, dialer: BootstrapAddressProber): boolean {
    const { brokerId, clusterId } = greeting;
    const known = this.#brokers.get(brokerId);
    const isLinked = known?.link.status === 'up';
    const isOtherCluster = known !== undefined && known.greeting.clusterId !== clusterId;
    if (isLinked && isOtherCluster && !this.#duplicateIds.has(brokerId)) {
      this.#duplicateIds.add(brokerId);
      this.#logger.warn({ brokerId }, describeDuplicateId(brokerId));
    }
    if (isLinked || (isOtherCluster && known.search) || connection.isClosed) return false;

    clearTimeout(known?.search);
    if (isOtherCluster) this.#duplicateIds.delete(brokerId);
    this.#brokers.set(brokerId, { link: { status: 'up', connection, greeting }, greeting });
    if (known) this.#logger.info({ brokerId }, `Broker ${brokerId} is available again.`);
    else this.#exploration = { dialer, callsLeft: EXPLORING_CALLS };
    this.emit('change');
    return true;
  }

  #onCallEnd(dialer: BootstrapAddressProber): void {
    if (this.#exploration?.dialer === dialer && --this.#exploration.callsLeft === 0) {
      this.#exploration = undefined;
      this.emit('change');
    }
    this.emit('call');
  }

  #onClose(connection: BrokerConnection, reason: MetaqError): void {
    const broker = [...this.#brokers.values()].find(
      ({ link }) => link.status === 'up' && link.connection === connection,
    );
    if (!broker) return;
    broker.link = { status: 'down', reason };
    if (this.#isClosed) return;
    const { brokerId } = broker.greeting;
    broker.search = setTimeout(() => {
      broker.search = undefined;
      this.#logger.warn({ brokerId }, `${reason.message} Looking for broker ${brokerId} at every address.`);
      this.emit('change');
    }, SEARCH_MS);
    for (const dialer of this.#dialers) dialer.resetBackoff();
    this.emit('change');
  }

  #poll(): void {
    for (const broker of this.#brokers.values()) {
      if (broker.link.status !== 'up') continue;
      broker.link.connection.greet().then(
        (greeting) => {
          broker.greeting = greeting;
        },
        // A failure means that the connection has closed, which `#onClose` handles.
        () => {},
      );
    }
    this.emit('poll');
  }
}

function describeDuplicateId(brokerId: number): string {
  return `Two different brokers answer as broker ${brokerId}, and only one is used. Give each a brokerId of its own.`;
}
