import type { OnReadOpts, Socket } from 'node:net';
import { clearInterval, clearTimeout, nextTick, setInterval, setTimeout } from '../async/index.ts';
import { MetaqError, messageOf } from './errors.ts';
import { encodeFrame, HEARTBEAT } from './frame.ts';
import { FrameReader, type FrameReaderOptions } from './frame-reader.ts';
import { toWireError } from './requests.ts';

export interface ChannelOptions extends FrameReaderOptions {
  /** Makes the socket, which must read as `onread` says. */
  open(onread: OnReadOpts): Socket;
  /** How long this end stays quiet before it sends a heartbeat. */
  heartbeatMs: number;
  /** How long the other end may stay quiet before the channel is closed. */
  silenceMs: number;
  /** The stream makes no sense from here on, or `onFrame` threw. It must end or close the channel. */
  onBadFrame(reason: MetaqError): void;
  /** Called once, whoever closed it. */
  onClose(reason: MetaqError): void;
}

const TICK_MS = 1000;
const LAST_WORDS_MS = 1000;

/** Frames over a socket, for either end. It notices a peer that has gone silent. */
export class Channel {
  readonly socket: Socket;
  readonly #options: ChannelOptions;
  readonly #reader: FrameReader;
  readonly #ticker: NodeJS.Timeout;
  // Counted in ticks, not read from a clock: time that this process spent blocked is not the peer's silence.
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

  /** How long the peer has been silent, to the second. */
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

  /** Stops or starts reading. Starting also asks again for any memory that a frame is waiting for. */
  hold(isHeld: boolean): void {
    this.#isHeld = isHeld;
    if (!isHeld && this.#reader.isStarved) this.#read(Buffer.alloc(0), 0);
    else this.#updateReading();
  }

  /**
   * Tells the peer why the connection is ending, and ignores whatever else it sends. It keeps reading for a
   * moment: closing with unread bytes resets the connection, and the peer would lose these last words.
   */
  end(reason: MetaqError): void {
    if (this.#isEnding || this.#isClosed) return;
    this.send([0, toWireError(reason)]);
    this.#isEnding = true;
    this.socket.end().resume();
    const deadline = setTimeout(() => this.close(reason), LAST_WORDS_MS);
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
    // A peer that is not being read is not silent, unless it is not reading either.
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
