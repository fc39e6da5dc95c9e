import type { OnReadOpts, Socket } from 'node:net';
import { clearInterval, clearTimeout, nextTick, setInterval, setTimeout } from '../async/index.ts';
import { MetaqError, messageOf } from './errors.ts';
import { type FrameFormat, type FrameMemory, FrameSplitter } from './frame-splitter.ts';

export interface SocketChannelOptions {
  format: FrameFormat;
  memory?: FrameMemory | undefined;
  /** Creates the socket, which must be given `onread` as its option of that name. */
  open(onread: OnReadOpts): Socket;
  /** This end sends these bytes after it has sent nothing for this long. */
  heartbeat?: { bytes: Buffer; afterMs: number };
  /** The channel is closed after the peer has sent nothing for this long. */
  silenceMs: number;
  /** While this returns true, the peer waits for this end, and its silence does not count. */
  isPeerWaiting?(): boolean;
  /** This is called when a frame is malformed, or `onFrame` threw. It must end or close the channel. */
  onBadFrame(reason: MetaqError): void;
  /** This is called once, whichever end closed the channel. */
  onClose(reason: MetaqError): void;
}

const TICK_MS = 1000;
const LINGER_MS = 1000;

/**
 * Sends and receives the frames of any protocol over one socket. It owns the heartbeats and the silence timeout.
 */
export class SocketChannel {
  readonly socket: Socket;
  readonly #options: SocketChannelOptions;
  readonly #splitter: FrameSplitter;
  readonly #ticker: NodeJS.Timeout;
  // Silence is counted in ticks, not by the clock, so that a blocked event loop is not mistaken for a silent peer.
  #unheardMs = 0;
  #quietMs = 0;
  #isHeld = false;
  #isReading = true;
  #isDiscarding = false;
  #isEnding = false;
  #isClosed = false;

  constructor(options: SocketChannelOptions) {
    this.#options = options;
    const { format, memory } = options;
    this.#splitter = new FrameSplitter(
      {
        prefixBytes: format.prefixBytes,
        lengthAt: (bytes, position) => format.lengthAt(bytes, position),
        onFrame: (bytes, start, end, hasOwnBuffer) =>
          this.#isDiscarding || format.onFrame(bytes, start, end, hasOwnBuffer),
      },
      memory,
    );
    this.socket = options.open({
      buffer: () => this.#splitter.space(),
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

  /** `parts` must stay as they are until `onWritten`, which is called even if the channel closes first. */
  write(parts: readonly Buffer[], onWritten?: () => void): void {
    if (this.#isEnding || parts.length === 0) {
      onWritten?.();
      return;
    }
    this.#quietMs = 0;
    if (this.socket.writableCorked === 0) {
      this.socket.cork();
      nextTick(() => this.socket.uncork());
    }
    const last = parts.length - 1;
    for (let index = 0; index < last; index++) this.socket.write(parts[index] as Buffer);
    this.socket.write(parts[last] as Buffer, onWritten);
  }

  /** Pauses or resumes reading. Resuming also asks again for any memory that a frame is waiting for. */
  hold(isHeld: boolean): void {
    this.#isHeld = isHeld;
    if (!isHeld && this.#splitter.isStarved) this.#read(Buffer.alloc(0), 0);
    else this.#updateReading();
  }

  /** Ignores whatever else the peer sends. Frames can still be written. */
  discardInput(): void {
    this.#isDiscarding = true;
  }

  /**
   * Sends what has been written, and then closes. It keeps reading for a moment: closing with unread bytes resets the
   * connection, and the peer would lose the last frames.
   */
  end(reason: MetaqError): void {
    if (this.#isEnding) return;
    this.#isEnding = true;
    this.discardInput();
    this.socket.end().resume();
    const deadline = setTimeout(() => this.close(reason), LINGER_MS);
    this.socket.once('close', () => clearTimeout(deadline));
  }

  close(reason: MetaqError): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#isEnding = true;
    this.discardInput();
    clearInterval(this.#ticker);
    this.socket.destroy();
    this.#options.onClose(reason);
  }

  #read(buffer: Buffer, length: number): void {
    if (this.#isDiscarding) return;
    try {
      this.#splitter.push(buffer, length);
      this.#updateReading();
    } catch (error) {
      const code = error instanceof MetaqError ? error.code : 'BAD_FRAME';
      this.#options.onBadFrame(new MetaqError(code, messageOf(error), { outcome: 'unknown', cause: error }));
    }
  }

  #updateReading(): void {
    const shouldRead = !this.#isHeld && !this.#splitter.isStarved;
    if (shouldRead === this.#isReading || this.#isDiscarding) return;
    this.#isReading = shouldRead;
    if (shouldRead) this.socket.resume();
    else this.socket.pause();
  }

  #tick(): void {
    const { heartbeat, silenceMs, isPeerWaiting } = this.#options;
    // While this end is not reading, the peer's silence counts only if the peer is not reading either.
    if (this.#isReading || this.socket.writableNeedDrain) this.#unheardMs += TICK_MS;
    if (isPeerWaiting?.()) this.#unheardMs = 0;
    if (this.#unheardMs > silenceMs) {
      this.close(lost(`the peer was silent for ${silenceMs} ms`));
      return;
    }
    this.#quietMs += TICK_MS;
    if (!heartbeat || this.#quietMs < heartbeat.afterMs || this.socket.writableLength > 0 || this.#isEnding)
      return;
    this.#quietMs = 0;
    this.socket.write(heartbeat.bytes);
  }
}

function lost(reason: string, cause?: unknown): MetaqError {
  return new MetaqError('CONNECTION_LOST', reason, { cause });
}
