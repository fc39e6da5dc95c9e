import { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { type Credentials, type Logger, MetaqError, MIB } from '@metaq/common/protocol';
import { formatServer, type HostPort } from '@metaq/common/zookeeper';
import type { Principal } from '../security/principal.ts';
import type { Users } from '../security/users.ts';
import { ConnectionReplyMemory } from './connection-reply-memory.ts';
import { ConnectionRequestMemory } from './connection-request-memory.ts';
import type { PreAuthConnections } from './pre-auth-connections.ts';
import type { SharedMemoryBudgets } from './shared-memory-budgets.ts';
import type { OpenSocket } from './sockets.ts';

/** A wire protocol. Framing, the order of replies and any timeout for idle connections are up to the protocol. */
export interface Protocol {
  /** These bytes are sent to a peer that speaks plain text to a port with TLS. */
  readonly tlsRequiredReply: Buffer;
  /** Starts to read requests from the socket. The protocol must call `connection.onClosed` when the socket closes. */
  serve(connection: ServerConnection, openSocket: OpenSocket): FramedSocket;
  /** The server calls this ten times a second, so that a protocol needs no timer of its own. */
  tick(): void;
}

/** The controls of a socket whose frames a protocol reads and writes. */
export interface FramedSocket {
  readonly socket: Socket;
  /** Stops or resumes reading. On resuming, a frame that lacks memory must ask for it again. */
  hold(isHeld: boolean): void;
  /** Tells the peer the reason, if the protocol can, and then closes the socket. */
  end(reason: MetaqError): void;
  close(reason: MetaqError): void;
}

export interface ServerConnectionOptions {
  peer: HostPort;
  openSocket: OpenSocket;
  protocol: Protocol;
  memory: SharedMemoryBudgets;
  /** This is undefined if the broker has neither users nor TLS, so that anybody may connect. */
  preAuth: PreAuthConnections | undefined;
  users: Users;
  logger: Logger;
}

/** With this many requests unanswered, the connection is not read until some replies have been sent. */
const MAX_UNANSWERED = 1024;
/** With this many bytes queued, the connection is not read, so that it cannot fill the memory that all producers share. */
const MAX_QUEUED_BYTES = MIB;

/**
 * The broker's end of one connection, whatever its protocol. It owns who has logged in, the connection's share of
 * memory, and the decision to stop reading the socket. It emits `end` when it takes no more requests, `close` when the
 * socket has closed, and `rights` when a reload may have changed what its user may do.
 */
export class ServerConnection extends EventEmitter<{ end: []; close: []; rights: [] }> {
  readonly address: string;
  readonly requestMemory: ConnectionRequestMemory;
  readonly replyMemory: ConnectionReplyMemory;
  /** If true, the protocol should accept only small frames until the peer has logged in. */
  readonly isRestricted: boolean;
  readonly #options: ServerConnectionOptions;
  readonly #framed: FramedSocket;
  readonly #leavePreAuth: (() => void) | undefined;
  #principal: Principal | undefined;
  #hasEnded = false;
  #unanswered = 0;
  #queuedBytes = 0;

  constructor(options: ServerConnectionOptions) {
    super();
    const { peer, memory, preAuth, protocol, openSocket } = options;
    this.#options = options;
    this.address = formatServer(peer);
    this.isRestricted = preAuth !== undefined;
    this.#leavePreAuth = preAuth?.add(peer.host, () =>
      this.#framed.close(new MetaqError('UNAUTHENTICATED', 'The peer did not log in soon enough.')),
    );
    const bytesRead = (): number => this.#framed.socket.bytesRead;
    this.requestMemory = new ConnectionRequestMemory(memory, bytesRead, () => this.#updateReading());
    this.replyMemory = new ConnectionReplyMemory(memory);
    this.#framed = protocol.serve(this, openSocket);
  }

  /** The user of the connection, which is undefined until `admit` is called. */
  get principal(): Principal | undefined {
    return this.#principal;
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Returns a promise only if a password has to be checked, so that other peers can send requests right behind a login. */
  authenticate(credentials: Credentials | undefined): Principal | Promise<Principal> {
    const { users, peer } = this.#options;
    return users.recognize(credentials) ?? users.authenticate(credentials, peer.host);
  }

  /** Completes the login. */
  admit(principal: Principal): void {
    this.#principal = principal;
    this.#leavePreAuth?.();
  }

  /** Completes the login without credentials, if the broker has no users. */
  admitIfOpen(): void {
    const anyone = this.#principal ? undefined : this.#options.users.recognize(undefined);
    if (anyone) this.admit(anyone);
  }

  onUsersChanged(): void {
    const text = "The connection's user has been removed, or has another password.";
    if (this.#principal?.isRevoked) this.end(new MetaqError('UNAUTHENTICATED', text, { outcome: 'unknown' }));
    else this.emit('rights');
  }

  /** The protocol calls this for each request, and `onAnswered` once the reply has been written. */
  onRequest(): void {
    if (++this.#unanswered === MAX_UNANSWERED) this.#updateReading();
  }

  readonly onAnswered = (): void => {
    if (this.#unanswered-- === MAX_UNANSWERED) queueMicrotask(() => this.#updateReading());
  };

  /** Counts the bytes of requests that wait in a queue. A negative number takes them off again. */
  countQueued(bytes: number): void {
    const wasFull = this.#queuedBytes >= MAX_QUEUED_BYTES;
    this.#queuedBytes += bytes;
    if (this.#queuedBytes >= MAX_QUEUED_BYTES !== wasFull) this.#updateReading();
  }

  /** Closes the connection if it has held memory since before `limitMs` while other connections wait for that memory. */
  closeIfStalled(limitMs: number): void {
    if (!this.requestMemory.isStalled(limitMs) && !this.replyMemory.isStalled(limitMs)) return;
    const text = 'Closing a connection that is too slow, while others wait for its memory';
    this.#options.logger.warn({ client: this.address }, text);
    this.#framed.close(new MetaqError('CONNECTION_LOST', 'The peer was too slow.'));
  }

  end(reason: MetaqError): void {
    this.#stopRequests();
    this.#framed.end(reason);
  }

  onClosed(reason: MetaqError): void {
    this.#options.logger.debug({ client: this.address, reason: reason.message }, 'A connection has closed');
    this.#leavePreAuth?.();
    this.#stopRequests();
    this.emit('close');
  }

  #stopRequests(): void {
    this.#hasEnded = true;
    this.requestMemory.close();
    this.emit('end');
  }

  #updateReading(): void {
    const { isOverdrawn, isReceiving } = this.requestMemory;
    const isBusy = isOverdrawn || this.#queuedBytes >= MAX_QUEUED_BYTES || this.#unanswered >= MAX_UNANSWERED;
    // A frame that has its memory is read to its end, or the broker's own wait would count as the client's stall.
    this.#framed.hold(isBusy && !isReceiving);
  }
}
