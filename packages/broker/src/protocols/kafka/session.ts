import {
  type Logger,
  MetaqError,
  MIB,
  protocolOf,
  SocketChannel,
  TLS_WITHOUT_SETTINGS,
} from '@metaq/common/protocol';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { ApiOptions } from '../../api/options.ts';
import { SMALL_FRAME_BYTES } from '../../transport/connection-request-memory.ts';
import type { FramedSocket, ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { LENGTH_BYTES, malformed } from './codec/index.ts';
import { isPipelined, RequestDispatcher } from './request-dispatcher.ts';
import { type Reply, RequestPipeline } from './request-pipeline.ts';

export interface KafkaSessionOptions extends Pick<ApiOptions, 'counters' | 'replication'> {
  api: BrokerApi;
  logger: Logger;
}

/** This is Kafka's own limit. Some clients fill a Produce request up to it, with one batch for each partition. */
const MAX_REQUEST_BYTES = 100 * MIB;
/** Kafka's clients send no heartbeats, and most close a connection by themselves after nine idle minutes. */
const SILENCE_MS = 600_000;
/** TCP's own probes find a peer that has vanished, since the protocol cannot. */
const KEEPALIVE_MS = 60_000;
/** A connection that ends waits this long for the responses to the requests that it has started. */
const LAST_REPLIES_MS = 1000;
/** A client counts as active if it was heard from within this time, or waits for a response. */
const ACTIVE_MS = 12_000;

const WRONG_PORT = {
  tls: TLS_WITHOUT_SETTINGS,
  http: "The peer speaks HTTP to the kafkaPort. It needs the broker's dashboardHttpPort.",
  native:
    "The peer is one of metaq's own clients, and this is the kafkaPort. It needs the broker's serverPort.",
  kafka: undefined,
};

/**
 * Kafka's protocol on one connection. It owns the framing, and the way in which the connection ends. The protocol has
 * no message for a connection's end, so the reason goes to the log.
 */
export class KafkaSession implements FramedSocket {
  readonly #options: KafkaSessionOptions;
  readonly #connection: ServerConnection;
  readonly #channel: SocketChannel;
  readonly #dispatcher: RequestDispatcher;
  readonly #pipeline: RequestPipeline;
  #isHeld = false;
  /** This is true while a large frame is left unread, because earlier requests would keep it from starting. */
  #awaitsTurn = false;
  #ending: { reason: MetaqError; deadline: NodeJS.Timeout } | undefined;

  constructor(options: KafkaSessionOptions, connection: ServerConnection, open: OpenSocket) {
    this.#options = options;
    this.#connection = connection;
    this.#dispatcher = new RequestDispatcher(options, connection);
    this.#pipeline = new RequestPipeline({
      connection,
      isPipelined,
      start: (frame) => this.#answer(frame),
      write: (parts, onWritten) => this.#channel.write(parts, onWritten),
      onUnblocked: () => this.#awaitsTurn && this.hold(this.#isHeld),
      onAllReplied: () => this.#ending && this.#channel.end(this.#ending.reason),
    });
    this.#channel = new SocketChannel({
      open,
      format: {
        prefixBytes: LENGTH_BYTES,
        lengthAt: (bytes, position) => this.#frameLength(bytes, position),
        onFrame: (bytes, start, end) => this.#pipeline.add(bytes.subarray(start + LENGTH_BYTES, end)),
      },
      memory: {
        take: (bytes) => this.#memoryFor(bytes),
        give: (buffer) => connection.requestMemory.give(buffer),
      },
      silenceMs: SILENCE_MS,
      isPeerWaiting: () => this.#pipeline.isRunning,
      onBadFrame: (reason) => this.#fail(reason),
      onClose: (reason) => {
        clearTimeout(this.#ending?.deadline);
        connection.onClosed(reason);
      },
    });
    this.socket.setKeepAlive(true, KEEPALIVE_MS);
  }

  get socket(): SocketChannel['socket'] {
    return this.#channel.socket;
  }

  /** An active client shows that clients can reach this replica. */
  get isActiveClient(): boolean {
    return this.#connection.principal !== undefined && this.#channel.unheardMs < ACTIVE_MS;
  }

  /** Answers the waiting fetches, so that the client learns at once that it must go to another leader. */
  onLeadershipLost(): void {
    this.#dispatcher.fetches.wakeAll();
  }

  hold(isHeld: boolean): void {
    this.#isHeld = isHeld;
    this.#channel.hold(isHeld);
  }

  end(reason: MetaqError): void {
    if (this.#ending) return;
    this.#channel.discardInput();
    this.#ending = { reason, deadline: setTimeout(() => this.#channel.end(reason), LAST_REPLIES_MS).unref() };
    if (!this.#pipeline.isRunning) this.#channel.end(reason);
  }

  close(reason: MetaqError): void {
    this.#channel.close(reason);
  }

  #frameLength(bytes: Buffer, position: number): number {
    const length = bytes.readUInt32BE(position);
    const { isRestricted, principal } = this.#connection;
    const mustLogIn = isRestricted && !principal;
    const maxBytes = mustLogIn ? SMALL_FRAME_BYTES - LENGTH_BYTES : MAX_REQUEST_BYTES;
    if (length <= maxBytes) return LENGTH_BYTES + length;
    const protocol = protocolOf(bytes.subarray(position));
    const wrongPort = protocol && !principal && WRONG_PORT[protocol];
    if (wrongPort) throw new MetaqError('BAD_FRAME', wrongPort);
    throw malformed(
      `has ${length} bytes, and the limit is ${maxBytes}${mustLogIn ? ' before the login' : ''}`,
    );
  }

  /** A large request stays in the socket until it could start, so that it holds no memory while it waits for its turn. */
  #memoryFor(bytes: number): Buffer | undefined {
    this.#awaitsTurn = bytes > SMALL_FRAME_BYTES && this.#pipeline.isBlocked;
    return this.#awaitsTurn ? undefined : this.#connection.requestMemory.take(bytes);
  }

  #answer(frame: Buffer): Reply | Promise<Reply> {
    try {
      const reply = this.#dispatcher.answer(frame);
      return reply instanceof Promise ? reply.catch((error) => this.#fail(error)) : reply;
    } catch (error) {
      return this.#fail(error);
    }
  }

  #fail(error: unknown): Reply {
    const { api, logger } = this.#options;
    const reason = api.errors.refuse(error);
    logger.warn({ client: this.#connection.address }, `Closing a connection. ${reason.message}`);
    this.#connection.end(reason);
    return { parts: [], isLast: true };
  }
}
