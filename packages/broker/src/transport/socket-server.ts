import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { type BufferPool, type Logger, MetaqError, protocolOf } from '@metaq/common/protocol';
import type { BrokerConfig } from '../config/index.ts';
import type { Security } from '../security/security.ts';
import type { BrokerCounters } from '../stats/counters.ts';
import { listenOn, type PortKey } from './listen.ts';
import { PreAuthConnections } from './pre-auth-connections.ts';
import { type Protocol, ServerConnection } from './server-connection.ts';
import { SharedMemoryBudgets, TICK_MS } from './shared-memory-budgets.ts';
import { expectTls, type OpenSocket, plainSocket, tlsSocket } from './sockets.ts';

/** This many connections beyond the limit may be open at once, so that they can be told of the limit. */
const REFUSALS_AT_ONCE = 16;
const MAX_PRE_AUTH_CONNECTIONS = 512;

export interface SocketServerOptions {
  maxConnections: number;
  security: Security;
  pool: BufferPool;
  counters: BrokerCounters;
  logger: Logger;
}

/**
 * Accepts TCP and TLS connections, and hands each to the protocol of its port. It owns the listening sockets and the
 * set of open connections. All ports share one limit on connections and one budget of memory.
 */
export class SocketServer {
  readonly #options: SocketServerOptions;
  readonly #memory: SharedMemoryBudgets;
  readonly #preAuth: PreAuthConnections;
  readonly #servers = new Map<Server, Protocol>();
  readonly #connections = new Set<ServerConnection>();
  readonly #ticker = setInterval(() => this.#tick(), TICK_MS).unref();

  constructor(options: SocketServerOptions) {
    const { maxConnections, pool, security } = options;
    this.#options = options;
    this.#memory = new SharedMemoryBudgets(pool);
    this.#preAuth = new PreAuthConnections(Math.min(MAX_PRE_AUTH_CONNECTIONS, Math.ceil(maxConnections / 4)));
    security.users.on('change', () => {
      for (const connection of this.#connections) connection.onUsersChanged();
    });
  }

  get usage(): { connections: number; maxConnections: number } {
    return { connections: this.#connections.size, maxConnections: this.#options.maxConnections };
  }

  /** Serves `protocol` on the port that the setting `key` names, and returns that port. */
  async listen(config: BrokerConfig, key: PortKey, protocol: Protocol): Promise<number> {
    const server = createServer({ pauseOnConnect: true }, (socket) => this.#accept(socket, protocol));
    this.#servers.set(server, protocol);
    await listenOn(config, key, (host, port) =>
      once(server.listen({ host, port, backlog: 4096 }), 'listening'),
    );
    server.on('error', (err) => this.#options.logger.error({ err }, 'Could not accept a connection'));
    return (server.address() as AddressInfo).port;
  }

  /** Stops listening, tells every peer the reason, and resolves when all connections have closed. */
  async close(reason: MetaqError): Promise<void> {
    clearInterval(this.#ticker);
    for (const server of this.#servers.keys()) server.close();
    this.#preAuth.closeAll();
    const closed = [...this.#connections].map((connection) => once(connection, 'close'));
    for (const connection of this.#connections) connection.end(reason);
    await Promise.all(closed);
  }

  #accept(socket: Socket, protocol: Protocol): void {
    const { maxConnections, security, counters, logger } = this.#options;
    if (this.#connections.size >= maxConnections + REFUSALS_AT_ONCE) {
      socket.destroy();
      return;
    }
    const { certificates, users } = security;
    const peer = { host: socket.remoteAddress ?? '', port: Number(socket.remotePort) };
    const open = (openSocket: OpenSocket): void => {
      const preAuth = users.areConfigured || certificates ? this.#preAuth : undefined;
      const memory = this.#memory;
      const connection = new ServerConnection({ peer, openSocket, protocol, memory, preAuth, users, logger });
      this.#connections.add(connection.once('close', () => this.#connections.delete(connection)));
      if (this.#connections.size <= maxConnections) return;
      const text = `The broker has ${maxConnections} connections, which is its limit.`;
      connection.end(counters.countRefusal(new MetaqError('TOO_MANY_CONNECTIONS', text)));
    };
    if (!certificates) {
      open(plainSocket(socket));
      return;
    }
    const leavePreAuth = this.#preAuth.add(peer.host, () => socket.destroy());
    socket.once('close', leavePreAuth);
    const refuse = (first: Buffer): Buffer => {
      if (protocolOf(first) !== 'kafka') return protocol.tlsRequiredReply;
      const text =
        'A Kafka client came without TLS. It needs the kafkaPort, and security.protocol=SSL or SASL_SSL.';
      logger.warn({ client: peer.host }, `Closing a connection. ${text}`);
      return Buffer.alloc(0);
    };
    expectTls(socket, refuse, () => {
      leavePreAuth();
      open(tlsSocket(socket, certificates.context));
    });
  }

  #tick(): void {
    for (const protocol of this.#servers.values()) protocol.tick();
    const limitMs = this.#memory.tick();
    if (limitMs === undefined) return;
    // The sockets are read first, because this process may be the one that was slow.
    setImmediate(() => {
      for (const connection of this.#connections) connection.closeIfStalled(limitMs);
    });
  }
}
