import { MAX_NAME_BYTES, quote } from '@metaq/common/protocol';
import { type FastifyInstance, fastify } from 'fastify';
import { adminRoutes } from '../api/admin/index.ts';
import { guardRoutes } from './access.ts';
import type { Backend } from './backend.ts';
import { readBodies } from './body.ts';
import { HttpError, refuseConnection, sendFailure } from './failures.ts';
import {
  HEADERS_TIMEOUT_MS,
  KEEP_ALIVE_MS,
  MAX_BODY_BYTES,
  MAX_CONNECTIONS,
  REQUEST_TIMEOUT_MS,
  STALLED_MS,
} from './limits.ts';
import { describeRoutes } from './openapi.ts';
import { probes } from './probes.ts';
import { SCHEMA_CONTROLLER } from './validation.ts';

/** What a broker serves on `dashboardHttpPort`. */
export function createHttpServer(backend: Backend): FastifyInstance {
  const http = fastify({
    http: { headersTimeout: HEADERS_TIMEOUT_MS, connectionsCheckingInterval: 1000 },
    requestTimeout: REQUEST_TIMEOUT_MS,
    keepAliveTimeout: KEEP_ALIVE_MS,
    connectionTimeout: STALLED_MS,
    bodyLimit: MAX_BODY_BYTES,
    forceCloseConnections: true,
    return503OnClosing: false,
    // Well past the limit on names, so that a long one is refused as such.
    routerOptions: { maxParamLength: 100 * MAX_NAME_BYTES },
    schemaController: SCHEMA_CONTROLLER,
    clientErrorHandler: refuseConnection,
    frameworkErrors: sendFailure,
  });
  http.server.maxConnections = MAX_CONNECTIONS;
  http.decorate('backend', backend);
  http.addHook('onClose', () => backend.close());
  http.setErrorHandler(sendFailure);
  http.setNotFoundHandler(({ method, url }) => {
    throw new HttpError(
      404,
      'UNKNOWN_ROUTE',
      `There is no ${method} ${quote(url)}. /openapi.json lists the routes.`,
    );
  });
  guardRoutes(http);
  readBodies(http);
  describeRoutes(http);

  probes(http);
  adminRoutes(http);
  return http;
}
