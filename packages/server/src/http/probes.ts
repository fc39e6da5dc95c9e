import type { FastifyInstance } from 'fastify';
import { doc, FLAG, objectOf, TEXT } from './schema.ts';

const READINESS = objectOf({ ready: FLAG, reason: TEXT }, 'reason');
const config = { access: 'public' } as const;

export function probes(http: FastifyInstance): void {
  const health = {
    operationId: 'health',
    summary: 'Whether the process works. It ignores ZooKeeper',
    response: { 200: doc('It does.', objectOf({ ok: FLAG })) },
  };
  http.get('/healthz', { config, schema: health }, () => ({ ok: true }));

  const readiness = {
    operationId: 'readiness',
    summary: 'Whether the broker is in sync, as leader or follower',
    response: { 200: doc('It is.', READINESS), 503: doc('It is not.', READINESS) },
  };
  http.get('/readyz', { config, schema: readiness }, (_request, reply) => {
    const state = http.backend.readiness();
    return reply.code(state.ready ? 200 : 503).send(state);
  });
}
