import type { Socket } from 'node:net';
import { MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { MAX_PIPELINED } from './limits.ts';

/** Node starts every request that a connection has sent, so the limit on connections alone bounds no work. */
export function limitPipelining(http: FastifyInstance): void {
  const queued = new WeakMap<Socket, number>();
  const count = (socket: Socket, change: number): number => {
    const total = (queued.get(socket) ?? 0) + change;
    queued.set(socket, total);
    return total;
  };
  http.addHook('onRequest', ({ raw: { socket } }, { raw: response }, done) => {
    // A response gets its socket when those before it have been sent.
    if (response.socket) return done();
    response.once('socket', () => count(socket, -1));
    if (count(socket, 1) <= MAX_PIPELINED) return done();
    const text = `The limit of ${MAX_PIPELINED} pipelined requests is reached. Wait for their replies.`;
    done(new MetaqError('TOO_MANY_CONNECTIONS', text, { outcome: 'not-written' }));
  });
}
