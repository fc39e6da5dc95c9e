/** Turns an accepted socket into one for a channel, with TLS or without. */
import { type OnReadOpts, Socket } from 'node:net';
import { type SecureContext, TLSSocket } from 'node:tls';
import { encodeFrame, MetaqError, TLS_HANDSHAKE, toWireError } from '@metaq/common/protocol';

export type Transport = (onread: OnReadOpts) => Socket;

/**
 * Node offers `onread` only to sockets that the program makes. So the handle of `accepted`, which must not have
 * been read from, goes into a new one, as it does when a socket is passed between processes.
 */
export function plainTransport(accepted: Socket): Transport {
  return (onread) => {
    const source = accepted as unknown as { _handle: unknown };
    const handle = source._handle;
    source._handle = null;
    accepted.destroy();
    return new Socket({ handle, onread, readable: true, writable: true } as object);
  };
}

export function tlsTransport(accepted: Socket, secureContext: SecureContext): Transport {
  return (onread) => {
    const socket = new TLSSocket(accepted, { isServer: true, secureContext });
    // Node ignores `onread` for TLS over a socket that exists.
    socket.on('data', (chunk: Buffer) => onread.callback(chunk.length, chunk));
    socket.disableRenegotiation();
    // Outside a tls.Server, this is the only word of a fault that comes after the handshake.
    return socket.on('_tlsError', () => socket.destroy());
  };
}

/** Calls back if the peer begins with TLS. One that does not is told so, in a frame that it can read. */
export function expectTls(accepted: Socket, onTls: () => void): void {
  accepted.on('error', () => {});
  accepted.once('readable', () => {
    const first: Buffer | null = accepted.read();
    if (first?.[0] === TLS_HANDSHAKE[0]) {
      accepted.unshift(first);
      onTls();
      return;
    }
    const refusal = new MetaqError(
      'TLS_FAILED',
      'it speaks only TLS. Set the tls option or METAQ_TLS_CA, or [tls] on a broker',
    );
    accepted.end(Buffer.concat(encodeFrame([0, toWireError(refusal)], []))).resume();
  });
}
