import { FULL_BATCH_BYTES, type Logger, type MetaqError, SocketChannel } from '@metaq/common/protocol';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { ApiOptions } from '../../api/options.ts';
import { SMALL_FRAME_BYTES } from '../../transport/connection-request-memory.ts';
import type { FramedSocket, ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { LENGTH_BYTES, malformed } from './codec/index.ts';
import { isPipelined, RequestDispatcher } from './request-dispatcher.ts';
import { type Reply, RequestPipeline } from './request-pipeline.ts';

export interface KafkaSessionOptions extends Pick<ApiOptions, 'settings' | 'replication'> {
  api: BrokerApi;
  logger: Logger;
}

/** Kafka's clients send no heartbeats, and most close a connection by themselves after nine idle minutes. */
const SILENCE_MS = 600_000;
/** TCP's own probes find a peer that has vanished, since the protocol cannot. */
const KEEPALIVE_MS = 60_000;
/** A connection that ends waits this long for the responses to the requests that it has started. */
const LAST_REPLIES_MS = 1000;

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
  #ending: { reason: MetaqError; deadline: NodeJS.Timeout } | undefined;

  constructor(options: KafkaSessionOptions, connection: ServerConnection, open: OpenSocket) {
    this.#options = options;
    this.#connection = connection;
    this.#dispatcher = new RequestDispatcher(options.api, connection);
    this.#pipeline = new RequestPipeline({
      connection,
      isPipelined,
      start: (frame) => this.#answer(frame),
      write: (parts, onWritten) => this.#channel.write(parts, onWritten),
      onAllReplied: () => this.#ending && this.#channel.end(this.#ending.reason),
    });
    this.#channel = new SocketChannel({
      open,
      format: {
        prefixBytes: LENGTH_BYTES,
        lengthAt: (bytes, position) => this.#frameLength(bytes, position),
        onFrame: (bytes, start, end) => this.#pipeline.add(bytes.subarray(start + LENGTH_BYTES, end)),
      },
      memory: connection.requestMemory,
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

  /** Answers the waiting fetches, so that the client learns at once that it must go to another leader. */
  onLeadershipLost(): void {
    this.#dispatcher.fetches.wakeAll();
  }

  hold(isHeld: boolean): void {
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
    const maxBytes =
      isRestricted && !principal
        ? SMALL_FRAME_BYTES - LENGTH_BYTES
        : this.#options.settings.maxMessageSize + 2 * FULL_BATCH_BYTES;
    if (length > maxBytes) throw malformed(`has ${length} bytes, and the limit is ${maxBytes}`);
    return LENGTH_BYTES + length;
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
