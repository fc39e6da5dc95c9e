import type { FastifyReply } from 'fastify';
import { HttpError } from './failures.ts';

/**
 * Returns a signal for a long-running request. It aborts with a `MetaqError` when the caller disconnects or when
 * `checkRights` throws. The rights are checked now, and again after each reload of the users.
 */
export function abortSignalOf({ raw, request, server }: FastifyReply, checkRights: () => void): AbortSignal {
  const controller = new AbortController();
  const { users } = server.backend.security;
  // A pipelined response is not told when its connection closes, so this listens to the socket itself.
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
