import {
  type BufferPool,
  FrameChannel,
  type FrameReaderOptions,
  KAFKA_AT_WRONG_PORT,
  KIB,
  type Logger,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  MIB,
  type ReplicaProblem,
  type RequestOf,
} from '@metaq/common/protocol';
import { MAX_BATCH_BYTES } from '@metaq/common/records';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { Principal } from '../../security/principal.ts';
import { SMALL_FRAME_BYTES } from '../../transport/connection-request-memory.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { checkAddressee, type HelloOptions, helloReply, isExternalClient } from './hello.ts';
import { RequestHandler } from './request-handler.ts';
import { parseRequest } from './request-schemas.ts';

export interface SessionOptions extends HelloOptions {
  api: BrokerApi;
  pool: BufferPool;
  logger: Logger;
}

const HEARTBEAT_MS = 2000;
/** A silent connection is closed only after this long, because a client's own code may block its event loop. */
const SILENCE_MS = 60_000;
/** A client counts as active if it was heard from within this time. An idle client sends a heartbeat every 10 s. */
const ACTIVE_MS = 12_000;

type FrameLimits = FrameReaderOptions['limits'];
/** Before the login, a frame may be only as large as a hello request needs. */
const PRE_AUTH_LIMITS: FrameLimits = { maxHeaderBytes: 4 * KIB, maxBodyBytes: 0 };
/** Any topic may allow the largest message, and a frame's topics are not known before it has been read. */
const MAX_BODY_BYTES = MAX_BATCH_BYTES + MIB;
const CLIENT_LIMITS: FrameLimits = {
  maxHeaderBytes: MIB,
  // This is twice the number of items in a fetch of every partition.
  maxHeaderItems: 8 * MAX_PARTITIONS_PER_BROKER,
  maxBodyBytes: MAX_BODY_BYTES,
};
/** A replica's report lists every partition. */
const REPLICA_LIMITS: FrameLimits = { maxHeaderBytes: 32 * MIB, maxBodyBytes: MAX_BODY_BYTES };

/**
 * The native protocol on one connection. It owns the framing and the state of the opening hello request. After the
 * hello, it passes a client's requests to a `RequestHandler`, and another replica's messages to replication.
 */
export class NativeSession {
  readonly channel: FrameChannel;
  readonly #options: SessionOptions;
  readonly #connection: ServerConnection;
  readonly #handler: RequestHandler;
  readonly #announceProblem: () => void;
  readonly #limits: FrameLimits;
  #hasSentHello = false;
  /** The hello request, once the broker has accepted it. */
  #hello: RequestOf<'hello'> | undefined;

  constructor(
    options: SessionOptions,
    connection: ServerConnection,
    open: OpenSocket,
    announceProblem: () => void,
  ) {
    const { api, logger } = options;
    this.#options = options;
    this.#connection = connection;
    this.#announceProblem = announceProblem;
    this.#limits = { ...(connection.isRestricted ? PRE_AUTH_LIMITS : CLIENT_LIMITS) };
    this.channel = new FrameChannel({
      open,
      heartbeatMs: HEARTBEAT_MS,
      silenceMs: SILENCE_MS,
      limits: this.#limits,
      memory: {
        take: (bytes) => this.#memoryFor(bytes),
        give: (buffer) => connection.requestMemory.give(buffer),
      },
      onFrame: (header, body) => this.#receive(header, body),
      onBadFrame: (reason) => {
        logger.warn({ client: connection.address }, `Closing a connection. ${reason.message}`);
        api.errors.refuse(reason);
        if (reason.message === KAFKA_AT_WRONG_PORT) this.channel.close(reason);
        else connection.end(reason);
      },
      onClose: (reason) => connection.onClosed(reason),
    });
    this.#handler = new RequestHandler(api, options, connection, this.channel);
  }

  /** An active client shows that clients can reach this replica. */
  get isActiveClient(): boolean {
    return this.#hello !== undefined && isExternalClient(this.#hello) && this.channel.unheardMs < ACTIVE_MS;
  }

  endIfClient(reason: MetaqError): void {
    if (this.#hello && !this.#hello.replicas) this.#connection.end(reason);
  }

  announce(problem: ReplicaProblem | null): void {
    if (this.#hello?.watchesProblem) this.channel.send([0, null, { problem }]);
  }

  #memoryFor(bytes: number): Buffer | undefined {
    if (!this.#hello && bytes > SMALL_FRAME_BYTES) throw helloExpected();
    // A replica bypasses the budget, which producers may hold while they wait for that replica. Its sender has a limit.
    return this.#hello?.replicas
      ? this.#options.pool.take(bytes)
      : this.#connection.requestMemory.take(bytes);
  }

  #receive(header: unknown, body: Buffer): void {
    if (!Array.isArray(header) || !Number.isSafeInteger(header[0]) || typeof header[1] !== 'string')
      throw new MetaqError('BAD_FRAME', "A frame's header is not an id, a type and a request.");
    const [id, type, fields] = header as [number, string, unknown];
    const { principal } = this.#connection;
    const replicas = this.#hello?.replicas;
    if (replicas && type === 'replicate') this.#options.replication.receive(replicas.from, fields, body);
    else if (principal) this.#handler.handle(principal, id, type, fields, body);
    else if (type === 'hello' && !this.#hasSentHello) this.#logIn(id, fields);
    else throw helloExpected();
  }

  #logIn(id: number, fields: unknown): void {
    this.#hasSentHello = true;
    const refuse = (error: unknown): void => this.#connection.end(this.#options.api.errors.refuse(error));
    try {
      const hello = parseRequest('hello', fields).request as RequestOf<'hello'>;
      checkAddressee(this.#options, hello);
      const user = this.#connection.authenticate(hello.auth);
      if (user instanceof Promise) user.then((principal) => this.#admit(id, hello, principal)).catch(refuse);
      else this.#admit(id, hello, user);
    } catch (error) {
      refuse(error);
    }
  }

  #admit(id: number, hello: RequestOf<'hello'>, principal: Principal): void {
    const reply = helloReply(this.#options, hello, principal);
    // Other clients are brought up to date first, so that any later announcement is a change from what this reply says.
    this.#announceProblem();
    this.#hello = hello;
    this.#handler.onHello(hello);
    Object.assign(this.#limits, hello.replicas ? REPLICA_LIMITS : CLIENT_LIMITS);
    this.#connection.admit(principal);
    this.channel.send([id, null, reply]);
  }
}

function helloExpected(): MetaqError {
  return new MetaqError('BAD_FRAME', 'A connection must begin with a hello request.');
}
