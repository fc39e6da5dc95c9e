import type { Socket } from 'node:net';
import { MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { MAX_PIPELINED } from './limits.ts';

/** Limits the pipelined requests of each connection. Node starts them all at once, so their work would be unbounded. */
export function limitPipelining(http: FastifyInstance): void {
  const queued = new WeakMap<Socket, number>();
  const count = (socket: Socket, change: number): number => {
    const total = (queued.get(socket) ?? 0) + change;
    queued.set(socket, total);
    return total;
  };
  http.addHook('onRequest', ({ raw: { socket } }, { raw: response }, done) => {
    // Node gives a response its socket only when the earlier responses on the connection have been sent.
    if (response.socket) return done();
    response.once('socket', () => count(socket, -1));
    if (count(socket, 1) <= MAX_PIPELINED) return done();
    const text = `The limit of ${MAX_PIPELINED} pipelined requests is reached. Wait for their replies.`;
    done(new MetaqError('TOO_MANY_CONNECTIONS', text, { outcome: 'not-written' }));
  });
}
