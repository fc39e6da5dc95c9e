import { MetaqError, messageOf } from './errors.ts';
import { FRAME_PREFIX_BYTES, KAFKA_AT_WRONG_PORT, protocolOf, TLS_WITHOUT_SETTINGS } from './frame.ts';
import { type FrameFormat, type FrameMemory, FrameSplitter } from './frame-splitter.ts';
import { unpackPlain } from './msgpack.ts';

const NOTHING = Buffer.alloc(0);

export interface FrameReaderOptions {
  /** The limits are read again for each frame, so the owner may change them. */
  limits: { maxHeaderBytes: number; maxHeaderItems?: number; maxBodyBytes: number };
  /** With `memory`, a body is valid only during `onFrame`. Without it, the receiver may keep the body. */
  memory?: FrameMemory;
  onFrame(header: unknown, body: Buffer): void;
}

/** Checks the lengths of one connection's native frames, and decodes their headers. It drops heartbeats. */
export class NativeFrameFormat implements FrameFormat {
  readonly prefixBytes: number = FRAME_PREFIX_BYTES;
  readonly #options: FrameReaderOptions;
  #isFirst = true;

  constructor(options: FrameReaderOptions) {
    this.#options = options;
  }

  lengthAt(bytes: Buffer, position: number): number {
    const headerBytes = bytes.readUInt32LE(position);
    const bodyBytes = bytes.readUInt32LE(position + 4);
    const { maxHeaderBytes, maxBodyBytes } = this.#options.limits;
    if (this.#isFirst) checkProtocol(bytes.subarray(position, position + FRAME_PREFIX_BYTES));
    this.#isFirst = false;
    if (headerBytes > maxHeaderBytes) {
      throw badFrame(
        `has a header of ${headerBytes} bytes, and the limit is ${maxHeaderBytes}. Is the peer metaq?`,
      );
    }
    if (bodyBytes > maxBodyBytes)
      throw badFrame(`has a body of ${bodyBytes} bytes, and the limit is ${maxBodyBytes}.`);
    return FRAME_PREFIX_BYTES + headerBytes + bodyBytes;
  }

  onFrame(bytes: Buffer, position: number, end: number, hasOwnBuffer: boolean): void {
    if (end - position === FRAME_PREFIX_BYTES) return;
    const copiesBody = !hasOwnBuffer && !this.#options.memory;
    const headerStart = position + FRAME_PREFIX_BYTES;
    const bodyStart = headerStart + bytes.readUInt32LE(position);
    const bodyBytes = bytes.readUInt32LE(position + 4);
    let header: unknown;
    try {
      header = unpackPlain(bytes.subarray(headerStart, bodyStart), this.#options.limits.maxHeaderItems);
    } catch (error) {
      throw badFrame(`has a header that is not msgpack within the limits: ${messageOf(error).slice(0, 100)}`);
    }
    const body = bodyBytes === 0 ? NOTHING : bytes.subarray(bodyStart, bodyStart + bodyBytes);
    this.#options.onFrame(header, copiesBody && bodyBytes > 0 ? Buffer.from(body) : body);
  }
}

/** Reads native frames from a byte stream that is not a channel's socket. */
export class FrameReader extends FrameSplitter {
  constructor(options: FrameReaderOptions) {
    super(new NativeFrameFormat(options), options.memory);
  }
}

function checkProtocol(first: Buffer): void {
  switch (protocolOf(first)) {
    case 'tls':
      throw new MetaqError('TLS_FAILED', TLS_WITHOUT_SETTINGS);
    case 'kafka':
      throw new MetaqError('BAD_FRAME', KAFKA_AT_WRONG_PORT);
    case 'http':
      throw new MetaqError(
        'BAD_FRAME',
        "The peer speaks HTTP. Clients need a broker's serverPort, 8123 by default, and HTTP needs its dashboardHttpPort.",
      );
  }
}

function badFrame(fault: string): MetaqError {
  return new MetaqError('BAD_FRAME', `A frame ${fault}`);
}
