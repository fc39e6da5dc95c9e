import { MetaqError, quote } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { GROUP_PARAMS, type GroupParams, TOPIC_PARAMS, type TopicParams } from '../api/fields.ts';
import type { ClusterMonitor } from '../monitor/cluster-monitor.ts';
import { asSeenBy } from '../monitor/group-views.ts';
import { lettersOf } from './dead-letters.ts';
import { detailOf, groupsIn, MAX_WAIT_MS, overviewOf } from './overview.ts';
import { pageRoutes } from './page.ts';
import { destinationOf } from './viewer.ts';

const config = { access: 'user' } as const;

/** The page, and what it asks beyond the API. That changes with the page, so OpenAPI leaves it out. */
export function dashboardRoutes(http: FastifyInstance, monitor: ClusterMonitor): void {
  pageRoutes(http);

  http.get('/dashboard/overview', { config, schema: { hide: true } }, async (request) =>
    overviewOf(await http.backend.broker.vitals(), monitor, request.principal),
  );

  http.get<{ Querystring: TopicParams }>('/dashboard/topic-groups', {
    config,
    schema: { hide: true, querystring: TOPIC_PARAMS },
    handler: async ({ query, principal }) => {
      principal.checkSubscribe(query.topic);
      return groupsIn(query.topic, monitor, principal);
    },
  });

  // The overview may be some seconds old, and this must not call a topic missing that has just been made.
  http.get<{ Querystring: TopicParams }>('/dashboard/destination', {
    config,
    schema: { hide: true, querystring: TOPIC_PARAMS },
    handler: async ({ query, principal }) => {
      principal.checkPublish(query.topic);
      const own = await http.backend.broker.vitals();
      const topics = own.hasZooKeeper ? await (await http.backend.admin()).topics() : own.topics;
      return destinationOf(
        principal,
        query.topic,
        topics.map(({ topic }) => topic),
      );
    },
  });

  http.get('/dashboard/dead-letters', { config, schema: { hide: true } }, ({ principal }) =>
    lettersOf(monitor, principal),
  );

  http.get<{ Querystring: GroupParams }>('/dashboard/group-letters', {
    config,
    schema: { hide: true, querystring: GROUP_PARAMS },
    handler: async ({ query, principal }) => {
      principal.checkGroup(query.group);
      return lettersOf(monitor, principal, query.group);
    },
  });

  // The name is no part of the path, where a browser would resolve "." and "..".
  http.get<{ Querystring: GroupParams }>('/dashboard/group', {
    config,
    schema: { hide: true, querystring: GROUP_PARAMS },
    handler: async ({ query, principal }) => {
      principal.checkGroup(query.group);
      const { last, problem, stale } = await monitor.groups.read(MAX_WAIT_MS);
      const group = last?.value.find(({ group }) => group === query.group);
      if (group) return { ...detailOf(asSeenBy(principal, group)), stale };
      if (problem) throw new MetaqError('ZOOKEEPER_UNAVAILABLE', problem);
      throw new MetaqError('UNKNOWN_GROUP', `There is no group ${quote(query.group)}.`);
    },
  });
}
