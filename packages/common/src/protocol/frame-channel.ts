import type { OnReadOpts, Socket } from 'node:net';
import { clearInterval, clearTimeout, nextTick, setInterval, setTimeout } from '../async/index.ts';
import { MetaqError, messageOf } from './errors.ts';
import { encodeFrame, HEARTBEAT } from './frame.ts';
import { FrameReader, type FrameReaderOptions } from './frame-reader.ts';
import { toWireError } from './requests.ts';

export interface ChannelOptions extends FrameReaderOptions {
  /** Creates the socket, which must be given `onread` as its option of that name. */
  open(onread: OnReadOpts): Socket;
  /** This end sends a heartbeat after it has sent nothing for this long. */
  heartbeatMs: number;
  /** The channel is closed after the peer has sent nothing for this long. */
  silenceMs: number;
  /** This is called when a frame is malformed, or `onFrame` threw. It must end or close the channel. */
  onBadFrame(reason: MetaqError): void;
  /** This is called once, whichever end closed the channel. */
  onClose(reason: MetaqError): void;
}

const TICK_MS = 1000;
const LINGER_MS = 1000;

/**
 * Sends and receives frames over one socket, for a client or a broker. It owns the heartbeats and the silence timeout.
 */
export class FrameChannel {
  readonly socket: Socket;
  readonly #options: ChannelOptions;
  readonly #reader: FrameReader;
  readonly #ticker: NodeJS.Timeout;
  // Silence is counted in ticks, not by the clock, so that a blocked event loop is not mistaken for a silent peer.
  #unheardMs = 0;
  #quietMs = 0;
  #isHeld = false;
  #isReading = true;
  #isEnding = false;
  #isClosed = false;

  constructor(options: ChannelOptions) {
    this.#options = options;
    this.#reader = new FrameReader({
      ...options,
      onFrame: (header, body) => this.#isEnding || this.#isClosed || options.onFrame(header, body),
    });
    this.socket = options.open({
      buffer: () => this.#reader.space(),
      callback: (length, buffer) => {
        this.#unheardMs = 0;
        this.#read(buffer as Buffer, length);
        return true;
      },
    });
    this.socket.setNoDelay(true);
    // The time that a name takes to look up is not the peer's silence.
    this.socket.once('lookup', () => {
      this.#unheardMs = 0;
    });
    this.socket.on('error', (error: NodeJS.ErrnoException) =>
      this.close(lost(error.message || `${error.code}`, error)),
    );
    this.socket.on('close', () => this.close(lost('the peer closed the connection')));
    this.#ticker = setInterval(() => this.#tick(), TICK_MS).unref();
  }

  /** The peer has been silent for this long, in whole seconds. */
  get unheardMs(): number {
    return this.#unheardMs;
  }

  /** `body` must stay as it is until `onWritten`, which is called even if the channel closes first. */
  send(header: unknown, body: readonly Buffer[] = [], onWritten?: () => void): void {
    if (this.#isEnding || this.#isClosed) {
      onWritten?.();
      return;
    }
    this.#quietMs = 0;
    if (this.socket.writableCorked === 0) {
      this.socket.cork();
      nextTick(() => this.socket.uncork());
    }
    const parts = encodeFrame(header, body);
    const last = parts.pop() as Buffer;
    for (const part of parts) this.socket.write(part);
    this.socket.write(last, onWritten);
  }

  /** Pauses or resumes reading. Resuming also asks again for any memory that a frame is waiting for. */
  hold(isHeld: boolean): void {
    this.#isHeld = isHeld;
    if (!isHeld && this.#reader.isStarved) this.#read(Buffer.alloc(0), 0);
    else this.#updateReading();
  }

  /**
   * Tells the peer why the connection is ending, and ignores whatever else it sends. It keeps reading for a moment:
   * closing with unread bytes resets the connection, and the peer would lose the reason.
   */
  end(reason: MetaqError): void {
    if (this.#isEnding || this.#isClosed) return;
    this.send([0, toWireError(reason)]);
    this.#isEnding = true;
    this.socket.end().resume();
    const deadline = setTimeout(() => this.close(reason), LINGER_MS);
    this.socket.once('close', () => clearTimeout(deadline));
  }

  close(reason: MetaqError): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearInterval(this.#ticker);
    this.socket.destroy();
    this.#options.onClose(reason);
  }

  #read(buffer: Buffer, length: number): void {
    if (this.#isEnding || this.#isClosed) return;
    try {
      this.#reader.push(buffer, length);
      this.#updateReading();
    } catch (error) {
      const code = error instanceof MetaqError ? error.code : 'BAD_FRAME';
      this.#options.onBadFrame(new MetaqError(code, messageOf(error), { outcome: 'unknown', cause: error }));
    }
  }

  #updateReading(): void {
    const shouldRead = !this.#isHeld && !this.#reader.isStarved;
    if (shouldRead === this.#isReading || this.#isEnding || this.#isClosed) return;
    this.#isReading = shouldRead;
    if (shouldRead) this.socket.resume();
    else this.socket.pause();
  }

  #tick(): void {
    const { heartbeatMs, silenceMs } = this.#options;
    // While this end is not reading, the peer's silence counts only if the peer is not reading either.
    if (this.#isReading || this.socket.writableNeedDrain) this.#unheardMs += TICK_MS;
    if (this.#unheardMs > silenceMs) {
      this.close(lost(`the peer was silent for ${silenceMs} ms`));
      return;
    }
    this.#quietMs += TICK_MS;
    if (this.#quietMs < heartbeatMs || this.socket.writableLength > 0 || this.#isEnding) return;
    this.#quietMs = 0;
    this.socket.write(HEARTBEAT);
  }
}

function lost(reason: string, cause?: unknown): MetaqError {
  return new MetaqError('CONNECTION_LOST', reason, { cause });
}
