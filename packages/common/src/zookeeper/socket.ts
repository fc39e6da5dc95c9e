/// <reference path="./node-zookeeper-client.d.ts" />

import { isIP } from 'node:net';
import ConnectionManager from 'node-zookeeper-client/lib/ConnectionManager.js';
import { clearTimeout, nextTick, performance, setInterval, setTimeout } from '../async/index.ts';
import { MIB, messageOf } from '../protocol/index.ts';
import { formatServer, type HostPort } from './connect-string.ts';
import { ignoreRefusal, unavailable } from './failures.ts';
import { lookupHost } from './host-lookup.ts';
import { type Request, syncRequest, transactionRequest } from './requests.ts';

/** A server grants these with a session, and they resume the session on another socket. */
export interface SessionCredentials {
  id: Buffer;
  password: Buffer;
  timeoutMs: number;
}

export interface ZooKeeperSocketOptions {
  server: HostPort;
  sessionTimeoutMs: number;
  handshakeTimeoutMs: number;
  auth: readonly string[];
  resume: SessionCredentials | undefined;
  /** This is the latest ZooKeeper transaction id that the session has seen. */
  seenZxid: bigint;
  /** If this is true, a server that has not reached `seenZxid` closes the connection. */
  isStrict: boolean;
  onOpen(credentials: SessionCredentials, askedAt: number): void;
  /** Reports that the session was alive at `sentAt` or later. */
  onHeartbeat(sentAt: number): void;
  onWatch(path: string): void;
  onEnd(reason: string, expired: boolean): void;
}

/** A server gives no reason when it refuses a connection, so this names the usual ones. */
const CLOSED_WITHOUT_ANSWER =
  'it closed the connection without an answer. ZooKeeper does that when this address already has maxClientCnxns ' +
  'connections (60 by default; raise it in zoo.cfg), and while it is starting or has no quorum. ' +
  "So does a broker's port, such as 9092, if it is given in place of ZooKeeper's";

const BEATS_PER_TIMEOUT = 6;
const MAX_SILENT_BEATS = 4;
const MAX_XID = 2 ** 31 - 1;
const MAX_REPLY_BYTES = 64 * MIB;
const CLOSE_TIMEOUT_MS = 1000;

const XID_POSITION = 4;
const ERROR_POSITION = 16;
const SYSTEM_ERROR = -1;
/** These codes say nothing about the request: connection loss, timeout, session expired, session moved and throttled. */
const SOCKET_ERRORS = new Set([-4, -7, -112, -118, -127]);

/**
 * This is one socket to one ZooKeeper server, from the handshake to its end. It owns the heartbeat and the requests in
 * flight.
 *
 * The library's own reconnection carries half-read replies, queued requests and watches over to the next socket. So
 * each socket gets its own client of the library, which is never allowed to reconnect.
 */
export class ZooKeeperSocket {
  readonly #options: ZooKeeperSocketOptions;
  readonly #client: ConnectionManager;
  readonly #awaited = new Set<(error: Error) => void>();
  readonly #closed: Promise<void>;
  #state: 'handshake' | 'open' | 'ended' = 'handshake';
  #timer: NodeJS.Timeout;
  #silentBeats = 0;
  #unread: Buffer = Buffer.alloc(0);
  #replyCode = 0;

  constructor(options: ZooKeeperSocketOptions) {
    this.#options = options;
    const { server, sessionTimeoutMs, handshakeTimeoutMs, auth, resume, seenZxid, isStrict } = options;
    const askedAt = performance.now();
    const client = new ConnectionManager(
      'unused',
      { sessionTimeout: sessionTimeoutMs, sessionId: resume?.id, sessionPassword: resume?.password },
      (state) => this.#onState(state, askedAt),
    );
    this.#client = client;

    const deliver = client.onSocketData.bind(client);
    client.onSocketData = (bytes) => this.#receive(bytes, deliver);
    const target = { ...server, lookup: lookupHost };
    client.findNextServer = (use) => use(target);
    client.watcherManager = { isEmpty: () => true, emit: ({ path }) => options.onWatch(path) };
    client.zxid.writeBigInt64BE(isStrict && !isEpochStart(seenZxid) ? seenZxid : 0n);
    for (const pair of auth) client.addAuthInfo('digest', Buffer.from(pair));
    client.connect();
    client.connect = () => {};

    // The library's deadline ends with the TCP handshake, which the kernel completes for a frozen server too.
    // It is set with the global timers, so it is cleared with them.
    globalThis.clearTimeout(client.connectTimeoutHandler);
    let delay = isIP(server.host) ? 'it did not answer' : 'the lookup of its name is slow';
    this.#timer = setTimeout(() => this.destroy(delay), handshakeTimeoutMs);
    // A lookup that outlasts the deadline goes on, and its result serves a later socket.
    client.socket.once('lookup', () => {
      delay = 'it did not answer';
      if (this.#state === 'handshake') this.#timer.refresh();
    });
    client.socket.on('error', ({ code, message }: NodeJS.ErrnoException) =>
      code === 'ECONNRESET' || code === 'EPIPE' ? this.#onHangUp() : this.destroy(code ?? message),
    );
    this.#closed = new Promise((resolve) => {
      client.socket.on('close', () => resolve(this.#onHangUp()));
    });
  }

  /** This is the latest transaction id in any reply from this server. */
  get zxid(): bigint {
    return this.#client.zxid.readBigInt64BE();
  }

  /** Sends a request behind all earlier ones. Rejects with an unknown outcome if the socket ends before the reply. */
  send<T>(request: Request<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const client = this.#client;
      if (client.xid >= MAX_XID) client.xid = 0;
      if (client.socket.writableCorked === 0) {
        client.socket.cork();
        nextTick(() => client.socket.uncork());
      }
      this.#awaited.add(reject);
      client.queue(request.packet, (_error, response) => {
        if (response === undefined) return;
        const code = this.#replyCode || response.payload?.results?.find(({ err }) => err)?.err || 0;
        if (SOCKET_ERRORS.has(code)) return this.destroy(`it answered with the error code ${code}`);
        this.#silentBeats = 0;
        this.#awaited.delete(reject);
        try {
          resolve(request.decode(code, response.payload));
        } catch (error) {
          reject(error);
        }
      });
    });
  }

  /** Ends the session, after the requests already sent, if the server answers in time. */
  async close(): Promise<void> {
    if (this.#state === 'open') {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.destroy('it did not answer'), CLOSE_TIMEOUT_MS);
      this.#client.close();
    } else {
      this.destroy('the client was closed');
    }
    await this.#closed;
  }

  destroy(reason: string, expired = false): void {
    if (this.#state === 'ended') return;
    this.#state = 'ended';
    clearTimeout(this.#timer);
    this.#client.socket.destroy();
    const server = formatServer(this.#options.server);
    const lost = unavailable(`ZooKeeper at ${server} was lost before it answered: ${reason}.`, 'unknown');
    for (const reject of this.#awaited) reject(lost);
    this.#awaited.clear();
    this.#options.onEnd(reason, expired);
  }

  #onHangUp(): void {
    this.destroy(this.#state === 'handshake' ? CLOSED_WITHOUT_ANSWER : 'it closed the connection');
  }

  #onState(state: number, askedAt: number): void {
    const { CONNECTED, SESSION_EXPIRED, AUTHENTICATION_FAILED } = ConnectionManager.STATES;
    if (state === SESSION_EXPIRED) this.destroy('the session expired', true);
    if (state === AUTHENTICATION_FAILED) this.destroy('it refused the credentials');
    if (state !== CONNECTED) return;

    const { sessionId: id, sessionPassword: password, sessionTimeout: timeoutMs } = this.#client;
    this.#state = 'open';
    clearTimeout(this.#timer);
    this.#timer = setInterval(() => this.#beat(), timeoutMs / BEATS_PER_TIMEOUT);
    this.#catchUp().then(
      () => this.#state === 'open' && this.#options.onOpen({ id, password, timeoutMs }, askedAt),
      () => {},
    );
  }

  /** Afterwards `zxid` is the ensemble's latest transaction id, and the server has accepted the credentials. */
  async #catchUp(): Promise<void> {
    const { seenZxid } = this.#options;
    await this.send(syncRequest());
    if (this.zxid >= seenZxid || !isEpochStart(seenZxid) || this.#state !== 'open') return;
    // A check changes nothing, but is logged like any write, even if it is refused. It gets an id of the present epoch.
    const check = transactionRequest([{ type: 'check', path: '/' }], () => []);
    await this.send(check).catch(ignoreRefusal());
  }

  /**
   * Silence is counted in heartbeats, not by the clock, so that a blocked event loop is not mistaken for a silent
   * server.
   */
  #beat(): void {
    if (++this.#silentBeats >= MAX_SILENT_BEATS) {
      this.destroy('it went silent');
      return;
    }
    const sentAt = performance.now();
    this.send(syncRequest()).then(
      () => this.#options.onHeartbeat(sentAt),
      () => {},
    );
  }

  /** Hands the library one whole frame at a time. Given several, it recurses and copies the remaining bytes for each. */
  #receive(bytes: Buffer, deliver: (frame: Buffer) => void): void {
    let unread = this.#unread.length === 0 ? bytes : Buffer.concat([this.#unread, bytes]);
    try {
      while (unread.length >= 4 && this.#state !== 'ended') {
        const frameBytes = 4 + unread.readUInt32BE();
        if (frameBytes > MAX_REPLY_BYTES) throw new Error('it does not speak the ZooKeeper protocol');
        if (unread.length < frameBytes) break;
        const frame = unread.subarray(0, frameBytes);
        unread = unread.subarray(frameBytes);
        if (this.#state === 'open' && frame.readInt32BE(XID_POSITION) >= 0) {
          // The library throws at an error code that it does not know, so every code is replaced with one that it
          // knows.
          this.#replyCode = frame.readInt32BE(ERROR_POSITION);
          if (this.#replyCode !== 0) frame.writeInt32BE(SYSTEM_ERROR, ERROR_POSITION);
        }
        deliver(frame);
      }
    } catch (error) {
      this.destroy(`its reply could not be read (${messageOf(error)})`);
    }
    this.#unread = unread;
  }
}

/**
 * An id is an epoch and a count, of 32 bits each. A newly elected leader shows its epoch with the count 0, which is
 * no transaction's id. Its followers go on showing the last id of the former epoch until the next write.
 */
function isEpochStart(zxid: bigint): boolean {
  return BigInt.asUintN(32, zxid) === 0n;
}
