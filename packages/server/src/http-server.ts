import { MAX_NAME_BYTES, quote } from '@metaq/common/protocol';
import { type FastifyInstance, fastify } from 'fastify';
import { brokerRoutes } from './api/admin/brokers.ts';
import { browseRoute } from './api/admin/browse.ts';
import { groupRoutes } from './api/admin/groups.ts';
import { topicRoutes } from './api/admin/topics.ts';
import { transactionRoutes } from './api/admin/transactions.ts';
import { followRoute } from './api/follow/route.ts';
import { leaseRoutes } from './api/leases/routes.ts';
import { publishRoute } from './api/publish.ts';
import { dashboardRoutes } from './dashboard/routes.ts';
import { guardRoutes } from './http/access.ts';
import { readBodies } from './http/body.ts';
import { HttpError, refuseConnection, sendFailure } from './http/failures.ts';
import { MAX_BODY_BYTES } from './http/limits.ts';
import { createNodeServer } from './http/node-server.ts';
import { describeRoutes } from './http/openapi.ts';
import { limitPipelining } from './http/pipelining.ts';
import { probes } from './http/probes.ts';
import type { HttpRouteServices } from './http/route-services.ts';
import { SCHEMA_CONTROLLER } from './http/validation.ts';
import { metricsRoutes } from './metrics/routes.ts';
import { ClusterMonitor } from './monitor/cluster-monitor.ts';

/** Creates the server on `dashboardHttpPort`, with its guards, the HTTP API, the metrics and the dashboard. */
export function createHttpServer(backend: HttpRouteServices): FastifyInstance {
  const http = fastify({
    serverFactory: (handler) => createNodeServer(backend.security.certificates, handler),
    bodyLimit: MAX_BODY_BYTES,
    forceCloseConnections: true,
    return503OnClosing: false,
    // The router allows far longer names than metaq does, so that a long name gets a clear error and not a 404.
    routerOptions: { maxParamLength: 100 * MAX_NAME_BYTES },
    schemaController: SCHEMA_CONTROLLER,
    clientErrorHandler: (error, socket) => refuseConnection(error, socket, backend.logger),
    frameworkErrors: sendFailure,
  });
  http.decorate('backend', backend);
  http.addHook('onClose', () => backend.close());
  http.setErrorHandler(sendFailure);
  http.setNotFoundHandler(({ method, url }) => {
    const text = `There is no ${method} ${quote(url)}. /openapi.json lists the routes.`;
    throw new HttpError(404, 'UNKNOWN_ROUTE', text);
  });
  limitPipelining(http);
  guardRoutes(http);
  readBodies(http);
  describeRoutes(http);

  probes(http);
  publishRoute(http);
  leaseRoutes(http);
  followRoute(http);
  brokerRoutes(http);
  topicRoutes(http);
  browseRoute(http);
  groupRoutes(http);
  transactionRoutes(http);
  const monitor = new ClusterMonitor(
    () => backend.admin(),
    () => backend.broker.clock.nowMs(),
  );
  metricsRoutes(http, monitor);
  dashboardRoutes(http, monitor);
  return http;
}
