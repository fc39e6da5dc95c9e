import type { FastifyReply } from 'fastify';
import { HttpError } from './failures.ts';

/** Aborts when the caller hangs up before its reply is complete. */
export function whenGone({ raw, request }: FastifyReply): AbortSignal {
  const controller = new AbortController();
  const { socket } = request.raw;
  const abort = (): void => controller.abort(new HttpError(400, 'CONNECTION_LOST', 'The caller has gone.'));
  // A reply that waits its turn on a connection hears nothing of its end, so the socket is asked.
  if (socket.destroyed) abort();
  else socket.setMaxListeners(0).once('close', abort);
  raw.once('finish', () => socket.off('close', abort));
  return controller.signal;
}
