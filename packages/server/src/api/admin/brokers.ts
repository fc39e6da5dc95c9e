import type {
  BrokerInfo,
  BrokerRemoval,
  DrainOptions,
  DrainStatus,
  Execution,
  LeavingMessages,
  RemoveBrokerOptions,
  ReplicaInfo,
  ReplicaReload,
  ReplicaRemoval,
} from '@metaq/admin';
import type { FastifyInstance } from 'fastify';
import { COUNT, doc, enumOf, FLAG, listOf, objectOf, optionsOf, orNull, TEXT } from '../../http/schema.ts';
import { adminRoute, EXECUTE, EXECUTED, EXECUTION } from './route.ts';

type DrainBody = Pick<DrainOptions, 'acceptDataLoss'>;

const ADDRESS = { replicaId: COUNT, host: TEXT, port: COUNT, httpPort: COUNT };

const BROKER = objectOf<BrokerInfo>({
  brokerId: COUNT,
  up: doc('Whether a replica leads it and answers, so that it can be read.', FLAG),
  writable: orNull(FLAG),
  problem: doc('Why it is not writable, and which replicas to start.', orNull(TEXT)),
  leader: orNull(objectOf(ADDRESS)),
  copiesInSync: COUNT,
  epoch: COUNT,
  state: enumOf('serving', 'read-only', 'down', 'unknown', 'draining', 'drained'),
  replicas: listOf(
    objectOf<ReplicaInfo>({
      ...ADDRESS,
      kafka: orNull(objectOf({ host: TEXT, port: COUNT })),
      up: FLAG,
      leads: FLAG,
      inSync: FLAG,
      problem: orNull(TEXT),
    }),
  ),
});
const LEAVING = orNull(
  objectOf<LeavingMessages>({
    messages: COUNT,
    unread: COUNT,
    topics: listOf(objectOf({ topic: TEXT, unread: COUNT })),
  }),
);
const DRAIN = objectOf<DrainStatus>({
  brokerId: COUNT,
  state: enumOf('serving', 'draining', 'drained'),
  waitingFor: listOf(TEXT),
  leaving: LEAVING,
});
const BROKER_REMOVAL = objectOf<BrokerRemoval>({
  brokerId: COUNT,
  executed: EXECUTED,
  up: FLAG,
  undrained: listOf(TEXT),
  undrainedMessages: orNull(COUNT),
  unread: listOf(objectOf({ group: TEXT, topic: TEXT, messages: orNull(COUNT) })),
  leaving: LEAVING,
});
const REPLICA_REMOVAL = objectOf<ReplicaRemoval>({
  brokerId: COUNT,
  replicaId: COUNT,
  executed: EXECUTED,
  replicaCount: COUNT,
  copiesInSync: COUNT,
});
const RELOAD = objectOf<ReplicaReload>({
  brokerId: COUNT,
  replicaId: COUNT,
  changes: listOf(TEXT),
  needsRestart: listOf(TEXT),
  problem: orNull(TEXT),
});

export function brokerRoutes(http: FastifyInstance): void {
  adminRoute(http, 'GET /v1/brokers', {
    operationId: 'listBrokers',
    summary: 'Every broker that has joined, up or not, with its replicas',
    access: 'user',
    result: objectOf({ brokers: listOf(BROKER) }),
    call: async (admin) => ({ brokers: await admin.brokers() }),
  });

  adminRoute<{ brokerId?: number }>(http, 'POST /v1/brokers/reload', {
    operationId: 'reloadBrokers',
    summary: 'Has each replica of one broker, or of all, read its server.ini again',
    body: optionsOf({ brokerId: COUNT }),
    result: objectOf({ replicas: listOf(RELOAD) }),
    call: async (admin, { input }) => ({ replicas: await admin.reloadBrokers(input.brokerId) }),
  });

  adminRoute<DrainBody>(http, 'PUT /v1/brokers/:brokerId/drain', {
    operationId: 'drainBroker',
    summary: 'Begins to drain a broker, or says how far its drain is. It does not wait',
    body: optionsOf<DrainBody>({
      acceptDataLoss: doc('Gives up its messages in topics that no group reads.', FLAG),
    }),
    result: DRAIN,
    call: (admin, { brokerId, input }) => admin.drainBroker(brokerId, { ...input, wait: false }),
  });

  adminRoute(http, 'DELETE /v1/brokers/:brokerId/drain', {
    operationId: 'cancelDrain',
    summary: 'Puts a broker back in service',
    result: DRAIN,
    call: (admin, { brokerId }) => admin.cancelDrain(brokerId),
  });

  adminRoute<RemoveBrokerOptions>(http, 'DELETE /v1/brokers/:brokerId', {
    operationId: 'removeBroker',
    summary: 'Takes a broker that is down out of the registry',
    querystring: optionsOf<RemoveBrokerOptions>({
      execute: EXECUTE,
      acceptDataLoss: doc('Removes a broker that holds unread messages, or has not been drained.', FLAG),
    }),
    result: BROKER_REMOVAL,
    call: (admin, { brokerId, input }) => admin.removeBroker(brokerId, input),
  });

  adminRoute<Execution>(http, 'DELETE /v1/brokers/:brokerId/replicas/:replicaId', {
    operationId: 'removeReplica',
    summary: 'Takes a replica out of its set',
    querystring: EXECUTION,
    result: REPLICA_REMOVAL,
    call: (admin, { brokerId, replicaId, input }) => admin.removeReplica(brokerId, replicaId, input),
  });
}
