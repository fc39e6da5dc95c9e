import type { Principal } from '@metaq/broker';
import type { FastifyInstance } from 'fastify';
import { objectOf, TEXT } from '../http/schema.ts';
import type { ClusterMonitor } from '../monitor/cluster-monitor.ts';
import { lettersOf } from './dead-letters.ts';
import { groupDetailOf, groupsIn, overviewOf } from './overview.ts';
import { pageRoutes } from './page.ts';
import { destinationOf } from './viewer.ts';

type Answer = (caller: Principal, name: string) => Promise<object>;

/** Serves the page, and the routes that only the page calls. They change with the page, so OpenAPI leaves them out. */
export function dashboardRoutes(http: FastifyInstance, monitor: ClusterMonitor): void {
  const { backend } = http;
  // The name of a topic or a group goes in the query, because a browser resolves "." and ".." in a path.
  const get = (path: string, field: 'topic' | 'group' | null, answer: Answer): void =>
    void http.get<{ Querystring: Record<string, string> }>(`/dashboard/${path}`, {
      config: { access: 'user' },
      schema: { hide: true, ...(field && { querystring: objectOf({ [field]: TEXT }) }) },
      handler: ({ principal, query }) => answer(principal, field ? (query[field] as string) : ''),
    });

  pageRoutes(http);
  get('overview', null, async (caller) => overviewOf(await backend.broker.vitals(), monitor, caller));
  get('topic-groups', 'topic', (caller, topic) => groupsIn(topic, monitor, caller));
  get('group', 'group', (caller, group) => groupDetailOf(group, monitor, caller));
  get('dead-letters', null, (caller) => lettersOf(monitor, caller));
  get('group-letters', 'group', (caller, group) => lettersOf(monitor, caller, group));
  // This route bypasses the monitor, whose survey may be too old to know a topic that has just been created.
  get('destination', 'topic', async (caller, topic) => {
    caller.checkPublish(topic);
    const own = await backend.broker.vitals();
    const topics = own.hasZooKeeper ? await (await backend.admin()).topics() : own.topics;
    return destinationOf(caller, topic, topics);
  });
}
