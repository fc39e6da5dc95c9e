import type { MetaqError } from './errors.ts';
import { encodeFrame, HEARTBEAT } from './frame.ts';
import { type FrameReaderOptions, NativeFrameFormat } from './frame-reader.ts';
import { toWireError } from './requests.ts';
import { SocketChannel, type SocketChannelOptions } from './socket-channel.ts';

export interface ChannelOptions
  extends FrameReaderOptions,
    Pick<SocketChannelOptions, 'open' | 'silenceMs' | 'onBadFrame' | 'onClose'> {
  /** This end sends a heartbeat after it has sent nothing for this long. */
  heartbeatMs: number;
}

/** Sends and receives native frames over one socket, for a client or a broker. */
export class FrameChannel extends SocketChannel {
  constructor(options: ChannelOptions) {
    const heartbeat = { bytes: HEARTBEAT, afterMs: options.heartbeatMs };
    super({ ...options, format: new NativeFrameFormat(options), heartbeat });
  }

  /** `body` must stay as it is until `onWritten`, which is called even if the channel closes first. */
  send(header: unknown, body: readonly Buffer[] = [], onWritten?: () => void): void {
    this.write(encodeFrame(header, body), onWritten);
  }

  /** Tells the peer why the connection is ending. */
  override end(reason: MetaqError): void {
    this.send([0, toWireError(reason)]);
    super.end(reason);
  }
}
