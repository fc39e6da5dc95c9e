import type { FastifyReply } from 'fastify';
import { HttpError } from './failures.ts';

/**
 * For a reply that takes long. It aborts, with a `MetaqError`, when the caller hangs up, or when `checkRights`
 * throws: now, or after a reload.
 */
export function abortSignalOf({ raw, request, server }: FastifyReply, checkRights: () => void): AbortSignal {
  const controller = new AbortController();
  const { users } = server.backend.security;
  // A reply that waits its turn on a connection hears nothing of its end, so the socket is asked.
  const { socket } = request.raw;
  const review = (): void => {
    try {
      if (socket.destroyed) throw new HttpError(400, 'CONNECTION_LOST', 'The caller has gone.');
      checkRights();
    } catch (error) {
      stop();
      controller.abort(error);
    }
  };
  const stop = (): void => {
    socket.off('close', review);
    users.off('change', review);
  };
  socket.setMaxListeners(0).on('close', review);
  users.on('change', review);
  raw.once('finish', stop);
  review();
  return controller.signal;
}
