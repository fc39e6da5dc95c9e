import { KIB } from '@metaq/common/protocol';
import { SMALL_FRAME_BYTES } from '../../transport/connection-request-memory.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import { byteLengthOf } from './codec/index.ts';

const SHORT_REQUEST_BYTES = KIB;

/** The frame that answers a request. It has no parts if the client expects no response. */
export interface Reply {
  parts: readonly Buffer[];
  /** If this is true, the request has failed without a response, so no later response may be sent. */
  isLast?: boolean;
  /** This is called when the parts are handed to the socket, and what it returns is called once they are written. */
  startSending?: (() => () => void) | undefined;
}

export interface PipelineOptions {
  connection: ServerConnection;
  /** Returns whether the request may start while earlier ones, for which this was true too, are unanswered. */
  isPipelined(frame: Buffer): boolean;
  /** Must not throw or reject. `frame` is valid only until it returns. */
  start(frame: Buffer): Reply | Promise<Reply>;
  write(parts: readonly Buffer[], onWritten: () => void): void;
  /** This is called after a reply has been written, if `isBlocked` is false. */
  onUnblocked(): void;
  /** This is called whenever every request that was started has been handed its reply. */
  onAllReplied(): void;
}

/**
 * Keeps one connection's requests and replies in order. It owns the requests that wait for their turn, and the replies
 * that wait for earlier ones. A request starts when all earlier replies have been written, so that it sees their
 * effects and a client that does not read cannot pile up replies. Only a run of pipelined requests overlaps.
 */
export class RequestPipeline {
  readonly #options: PipelineOptions;
  readonly #waiting: Buffer[] = [];
  /** These requests have started, and their replies have not been handed to the socket. */
  readonly #running: { reply: Reply | undefined }[] = [];
  /** This counts the running requests, and the replies that the socket has yet to write. */
  #unwritten = 0;
  #isRunPipelined = false;
  #hasSentLast = false;

  constructor(options: PipelineOptions) {
    this.#options = options;
  }

  get isRunning(): boolean {
    return this.#running.length > 0;
  }

  /** If this is true, even a pipelined request would have to wait. */
  get isBlocked(): boolean {
    return this.#waiting.length > 0 || (this.#unwritten > 0 && !this.#isRunPipelined);
  }

  /** `frame` is valid only until this returns. */
  add(frame: Buffer): void {
    const { connection } = this.#options;
    if (connection.hasEnded) return;
    connection.onRequest();
    if (this.#waiting.length === 0 && this.#mayStart(frame)) {
      this.#start(frame);
      return;
    }
    this.#waiting.push(Buffer.from(frame));
    connection.countQueued(frame.length);
  }

  #mayStart(frame: Buffer): boolean {
    const { connection, isPipelined } = this.#options;
    return !connection.hasEnded && (this.#unwritten === 0 || (this.#isRunPipelined && isPipelined(frame)));
  }

  #start(frame: Buffer): void {
    const request: { reply: Reply | undefined } = { reply: undefined };
    const finish = (reply: Reply): void => {
      request.reply = reply;
      this.#sendReplies();
    };
    this.#isRunPipelined = this.#options.isPipelined(frame);
    this.#running.push(request);
    this.#unwritten++;
    const reply = this.#startWithRoom(frame);
    if (reply instanceof Promise) void reply.then(finish);
    else finish(reply);
  }

  /** The reply to a long list can be many times its size, so such a request waits while unread replies fill the memory. */
  #startWithRoom(frame: Buffer): Reply | Promise<Reply> {
    const { connection, start } = this.#options;
    const mayGrow = !this.#isRunPipelined && frame.length > SHORT_REQUEST_BYTES;
    const room = mayGrow ? connection.replyMemory.room() : undefined;
    if (!room) return start(frame);
    const copy = Buffer.from(frame);
    connection.requestMemory.charge(copy.length);
    return room.then(() => {
      connection.requestMemory.refund(copy.length);
      return connection.hasEnded ? { parts: [], isLast: true } : this.#startWithRoom(copy);
    });
  }

  #sendReplies(): void {
    for (let reply = this.#running[0]?.reply; reply; reply = this.#running[0]?.reply) {
      this.#running.shift();
      this.#send(reply);
    }
    if (!this.isRunning) this.#options.onAllReplied();
  }

  #send(reply: Reply): void {
    const { connection, write } = this.#options;
    const parts = this.#hasSentLast ? [] : reply.parts;
    this.#hasSentLast ||= reply.isLast === true;
    const bytes = byteLengthOf(parts);
    const release =
      reply.startSending?.() ??
      (bytes > SMALL_FRAME_BYTES ? connection.replyMemory.charge(bytes) : undefined);
    connection.countQueued(bytes);
    // The rest waits for a microtask, because it may resume reading, and this may have been called from a read.
    write(parts, () =>
      queueMicrotask(() => {
        release?.();
        this.#unwritten--;
        connection.onAnswered();
        connection.countQueued(-bytes - this.#startWaiting());
        if (!this.isBlocked) this.#options.onUnblocked();
      }),
    );
  }

  /** Returns the size of the requests that it has started. */
  #startWaiting(): number {
    let bytes = 0;
    for (let frame = this.#waiting[0]; frame && this.#mayStart(frame); frame = this.#waiting[0]) {
      this.#waiting.shift();
      this.#start(frame);
      bytes += frame.length;
    }
    return bytes;
  }
}
