import type { FastifyInstance } from 'fastify';
import { brokerRoutes } from './brokers.ts';
import { groupRoutes } from './groups.ts';
import { topicRoutes } from './topics.ts';
import { transactionRoutes } from './transactions.ts';

/** A route for each call of the admin client, which gives that call's result. */
export function adminRoutes(http: FastifyInstance): void {
  brokerRoutes(http);
  topicRoutes(http);
  groupRoutes(http);
  transactionRoutes(http);
}
