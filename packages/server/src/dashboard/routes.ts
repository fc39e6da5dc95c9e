import { MetaqError, quote } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { IN_GROUP, IN_TOPIC, type InGroup, type InTopic } from '../api/fields.ts';
import { asSeenBy } from '../lookout/group-views.ts';
import type { Lookout } from '../lookout/lookout.ts';
import { lettersOf } from './dead-letters.ts';
import { detailOf, groupsIn, overviewOf, PATIENCE_MS } from './overview.ts';
import { pageRoutes } from './page.ts';
import { destinationOf } from './viewer.ts';

const config = { access: 'user' } as const;

/** The page, and what it asks beyond the API. That changes with the page, so OpenAPI leaves it out. */
export function dashboardRoutes(http: FastifyInstance, lookout: Lookout): void {
  pageRoutes(http);

  http.get('/dashboard/overview', { config, schema: { hide: true } }, async (request) =>
    overviewOf(await http.backend.broker.vitals(), lookout, request.principal),
  );

  http.get<{ Querystring: InTopic }>('/dashboard/topic-groups', {
    config,
    schema: { hide: true, querystring: IN_TOPIC },
    handler: async ({ query, principal }) => {
      principal.checkSubscribe(query.topic);
      return groupsIn(query.topic, lookout, principal);
    },
  });

  // The overview may be some seconds old, and this must not call a topic missing that has just been made.
  http.get<{ Querystring: InTopic }>('/dashboard/destination', {
    config,
    schema: { hide: true, querystring: IN_TOPIC },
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
    lettersOf(lookout, principal),
  );

  http.get<{ Querystring: InGroup }>('/dashboard/group-letters', {
    config,
    schema: { hide: true, querystring: IN_GROUP },
    handler: async ({ query, principal }) => {
      principal.checkGroup(query.group);
      return lettersOf(lookout, principal, query.group);
    },
  });

  // The name is no part of the path, where a browser would resolve "." and "..".
  http.get<{ Querystring: InGroup }>('/dashboard/group', {
    config,
    schema: { hide: true, querystring: IN_GROUP },
    handler: async ({ query, principal }) => {
      principal.checkGroup(query.group);
      const { last, problem, stale } = await lookout.groups.read(PATIENCE_MS);
      const group = last?.value.find(({ group }) => group === query.group);
      if (group) return { ...detailOf(asSeenBy(principal, group)), stale };
      if (problem) throw new MetaqError('ZOOKEEPER_UNAVAILABLE', problem);
      throw new MetaqError('UNKNOWN_GROUP', `There is no group ${quote(query.group)}.`);
    },
  });
}
