/** Turns an accepted socket into one that a protocol can read frames from, with TLS or without. */
import { type OnReadOpts, Socket } from 'node:net';
import { type SecureContext, TLSSocket } from 'node:tls';
import { TLS_HANDSHAKE } from '@metaq/common/protocol';

/** Creates the socket of a connection, which delivers what it reads through `onread`. */
export type OpenSocket = (onread: OnReadOpts) => Socket;

/**
 * Node offers `onread` only to sockets that the program makes. So the handle of `accepted`, which must not have
 * been read from, goes into a new socket, as it does when a socket is passed between processes.
 */
export function plainSocket(accepted: Socket): OpenSocket {
  return (onread) => {
    const source = accepted as unknown as { _handle: unknown };
    const handle = source._handle;
    source._handle = null;
    accepted.destroy();
    return new Socket({ handle, onread, readable: true, writable: true } as object);
  };
}

export function tlsSocket(accepted: Socket, secureContext: SecureContext): OpenSocket {
  return (onread) => {
    const socket = new TLSSocket(accepted, { isServer: true, secureContext });
    // Node ignores `onread` for a TLS socket that wraps an existing socket.
    socket.on('data', (chunk: Buffer) => onread.callback(chunk.length, chunk));
    socket.disableRenegotiation();
    // Outside a tls.Server, only this event reports a TLS error that comes after the handshake.
    return socket.on('_tlsError', () => socket.destroy());
  };
}

/** Calls `onTls` if the peer begins with a TLS handshake. Any other peer is sent what `refuse` returns, and disconnected. */
export function expectTls(accepted: Socket, refuse: (first: Buffer) => Buffer, onTls: () => void): void {
  accepted.on('error', () => {});
  accepted.once('readable', () => {
    const first: Buffer | null = accepted.read();
    if (first?.[0] === TLS_HANDSHAKE[0]) {
      accepted.unshift(first);
      onTls();
    } else accepted.end(first ? refuse(first) : '').resume();
  });
}
