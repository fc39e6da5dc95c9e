import type { FastifyInstance } from 'fastify';
import { TEXT } from '../http/schema.ts';
import type { ClusterMonitor } from '../monitor/cluster-monitor.ts';
import { groupMetrics } from './group-metrics.ts';
import { expose, gauge } from './metric-family.ts';
import { replicaMetrics } from './replica-metrics.ts';

/** A scrape waits half of Prometheus's default timeout for the groups, so that it still returns the other metrics. */
const MAX_WAIT_MS = 5000;

export function metricsRoutes(http: FastifyInstance, monitor: ClusterMonitor): void {
  http.get('/metrics', {
    config: { access: 'user' },
    schema: {
      operationId: 'metrics',
      summary: 'Prometheus metrics of this replica',
      response: {
        200: { description: "Prometheus's text format.", content: { 'text/plain': { schema: TEXT } } },
      },
    },
    handler: async ({ principal }, reply) => {
      const stats = await http.backend.broker.vitals();
      const expiresAt = http.backend.security.certificates?.expiresAt;
      const expirySeconds = expiresAt && +expiresAt / 1000;
      const families = [
        ...replicaMetrics(stats, principal),
        gauge('metaq_certificate_expiry_time_seconds', 'When its certificate expires.', expirySeconds),
      ];
      if (stats.role === 'leader' && stats.hasZooKeeper !== null) {
        const { last, problem } = stats.hasZooKeeper ? await monitor.groups.read(MAX_WAIT_MS) : {};
        families.push(...groupMetrics(problem ? undefined : last?.value, stats.brokerId, principal));
      }
      const { contentType, text } = await expose(families);
      return reply.type(contentType).send(text);
    },
  });
}
