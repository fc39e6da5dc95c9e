import { type FastifyInstance, fastify } from 'fastify';

export interface Readiness {
  ready: boolean;
  reason?: string;
}

const MAX_CONNECTIONS = 1024;
const IDLE_TIMEOUT_MS = 30_000;

/** What a broker serves on `dashboardHttpPort`. */
export function createHttpServer(readiness: () => Readiness): FastifyInstance {
  const http = fastify({ forceCloseConnections: true, connectionTimeout: IDLE_TIMEOUT_MS });
  http.server.maxConnections = MAX_CONNECTIONS;
  http.get('/healthz', () => ({ ok: true }));
  http.get('/readyz', (_request, reply) => {
    const state = readiness();
    return reply.code(state.ready ? 200 : 503).send(state);
  });
  return http;
}
