import { once } from 'node:events';
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net';
import { MetaqError, MIB } from '@metaq/common/protocol';
import { Inspector } from '../api/compressed-batch-checker.ts';
import type { Service } from '../api/service.ts';
import type { BrokerConfig } from '../config/index.ts';
import { type Peer, Session, type SessionHost } from '../protocols/native/session.ts';
import { ByteBudget } from './byte-budget.ts';
import { listenOn } from './listen.ts';
import { Lobby } from './pre-auth-connections.ts';
import { expectTls, plainTransport, type Transport, tlsTransport } from './sockets.ts';

const INTAKE_BYTES = 16 * MIB;
const OUTFLOW_BYTES = 16 * MIB;
const SWEEP_MS = 100;
/** How long a connection may sit on memory while others wait for it. */
const MAX_STALL_MS = 3000;
/** So many connections past the limit may be open at once, to be told of it. */
const REFUSALS_AT_ONCE = 16;
const MAX_STRANGERS = 512;

/** The broker's port, and the connections to it. */
export class Listener implements SessionHost {
  readonly service: Service;
  readonly intake = new ByteBudget(INTAKE_BYTES);
  readonly outflow = new ByteBudget(OUTFLOW_BYTES);
  readonly inspector = new Inspector();
  readonly maxConnections: number;
  readonly #server: Server;
  readonly #lobby: Lobby;
  readonly #sessions = new Set<Session>();
  /** The problem that clients were last told of. */
  #announced: string | undefined;
  #sweeper: NodeJS.Timeout | undefined;
  #sweptAtMs = performance.now();
  /** The sum of the times between sweeps, of which a long one counts only in part. */
  #runningMs = 0;
  #onEmpty: (() => void) | undefined;

  constructor(service: Service, maxConnections: number) {
    this.service = service;
    this.maxConnections = maxConnections;
    this.#server = createServer({ pauseOnConnect: true }, (socket) => this.#accept(socket));
    this.#lobby = new Lobby(Math.min(MAX_STRANGERS, Math.ceil(maxConnections / 4)));
    service.replication.watchClients(() => [...this.#sessions].some((session) => session.isClientInTouch));
    service.security.users.on('change', () => {
      for (const session of this.#sessions) session.recheck();
    });
  }

  get lobby(): Lobby | undefined {
    const { users, certificates } = this.service.security;
    return users.areConfigured || certificates ? this.#lobby : undefined;
  }

  /** A clock that stands still while this process is blocked or frozen, since that time is no client's fault. */
  runningMs(): number {
    return this.#runningMs + Math.min(performance.now() - this.#sweptAtMs, 2 * SWEEP_MS);
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  get connectionCount(): number {
    return this.#sessions.size;
  }

  async listen(config: BrokerConfig): Promise<void> {
    await listenOn(config, 'serverPort', (host, port) =>
      once(this.#server.listen({ host, port, backlog: 4096 }), 'listening'),
    );
    this.#server.on('error', (err) => this.service.logger.error({ err }, 'Could not accept a connection'));
    this.#sweeper = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  }

  onClose(session: Session): void {
    this.#sessions.delete(session);
    if (this.#sessions.size === 0) this.#onEmpty?.();
  }

  /** Tells the clients if the replica's problem has changed, so that their health is right while they are idle. */
  announceProblem(): void {
    const { problem } = this.service.replication;
    if (problem?.message === this.#announced) return;
    this.#announced = problem?.message;
    for (const session of this.#sessions) session.tellProblem(problem);
  }

  /** Call it once every accepted batch has its answer: clients are told that their other requests did nothing. */
  dismissClients(reason: MetaqError): void {
    for (const session of this.#sessions) if (session.isClient) session.end(reason);
  }

  async close(reason: MetaqError): Promise<void> {
    clearInterval(this.#sweeper);
    this.#server.close();
    this.#lobby.clear();
    if (this.#sessions.size === 0) return;
    for (const session of this.#sessions) session.end(reason);
    await new Promise<void>((resolve) => {
      this.#onEmpty = resolve;
    });
  }

  #accept(socket: Socket): void {
    if (this.#sessions.size >= this.maxConnections + REFUSALS_AT_ONCE) {
      socket.destroy();
      return;
    }
    const peer = { address: socket.remoteAddress ?? '', port: socket.remotePort };
    const { certificates } = this.service.security;
    if (!certificates) {
      this.#open(peer, plainTransport(socket));
      return;
    }
    const leave = this.#lobby.enter(peer.address, () => socket.destroy());
    socket.once('close', leave);
    expectTls(socket, () => {
      leave();
      this.#open(peer, tlsTransport(socket, certificates.context));
    });
  }

  #open(peer: Peer, transport: Transport): void {
    const session = new Session(this, peer, transport);
    this.#sessions.add(session);
    if (this.#sessions.size <= this.maxConnections) return;
    session.end(
      this.service.counters.refused(
        new MetaqError(
          'TOO_MANY_CONNECTIONS',
          `It has ${this.maxConnections} connections, which is its limit.`,
        ),
      ),
    );
  }

  #sweep(): void {
    this.announceProblem();
    this.#runningMs = this.runningMs();
    this.#sweptAtMs = performance.now();
    if (!this.intake.isContended && !this.outflow.isContended) return;
    const limitMs = this.#runningMs - MAX_STALL_MS;
    // After the sockets have been read: this process may be the one that was slow.
    setImmediate(() => {
      for (const session of this.#sessions) session.evictIfStalled(limitMs);
    });
  }
}
