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
import { EXECUTE, EXECUTED, EXECUTION } from './route.ts';

interface InBroker {
  brokerId: number;
}

interface InReplica extends InBroker {
  replicaId: number;
}

type DrainConsent = Pick<DrainOptions, 'acceptDataLoss'>;

const IN_BROKER = objectOf<InBroker>({ brokerId: COUNT });
const ADDRESS = { replicaId: COUNT, host: TEXT, port: COUNT, httpPort: COUNT };
const STATE = enumOf('serving', 'draining', 'drained');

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
    objectOf<ReplicaInfo>({ ...ADDRESS, up: FLAG, leads: FLAG, inSync: FLAG, problem: orNull(TEXT) }),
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
  state: STATE,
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

const config = { access: 'admin' } as const;

export function brokerRoutes(http: FastifyInstance): void {
  const { backend } = http;

  http.get('/v1/brokers', {
    config: { access: 'user' },
    schema: {
      operationId: 'listBrokers',
      summary: 'Every broker that has joined, up or not, with its replicas',
      response: { 200: objectOf({ brokers: listOf(BROKER) }) },
    },
    handler: async () => ({ brokers: await (await backend.admin()).brokers() }),
  });

  http.post<{ Body: Partial<InBroker> }>('/v1/brokers/reload', {
    config,
    schema: {
      operationId: 'reloadBrokers',
      summary: 'Has each replica of one broker, or of all, read its server.ini again',
      body: optionsOf<InBroker>({ brokerId: COUNT }),
      response: { 200: objectOf({ replicas: listOf(RELOAD) }) },
    },
    handler: async ({ body }) => ({ replicas: await (await backend.admin()).reloadBrokers(body.brokerId) }),
  });

  http.put<{ Params: InBroker; Body: DrainConsent }>('/v1/brokers/:brokerId/drain', {
    config,
    schema: {
      operationId: 'drainBroker',
      summary: 'Begins to drain a broker, or says how far its drain is. It does not wait',
      params: IN_BROKER,
      body: optionsOf<DrainConsent>({
        acceptDataLoss: doc('Gives up its messages in topics that no group reads.', FLAG),
      }),
      response: { 200: DRAIN },
    },
    handler: async ({ params, body }) =>
      (await backend.admin()).drainBroker(params.brokerId, { ...body, wait: false }),
  });

  http.delete<{ Params: InBroker }>('/v1/brokers/:brokerId/drain', {
    config,
    schema: {
      operationId: 'cancelDrain',
      summary: 'Puts a broker back in service',
      params: IN_BROKER,
      response: { 200: DRAIN },
    },
    handler: async ({ params }) => (await backend.admin()).cancelDrain(params.brokerId),
  });

  http.delete<{ Params: InBroker; Querystring: RemoveBrokerOptions }>('/v1/brokers/:brokerId', {
    config,
    schema: {
      operationId: 'removeBroker',
      summary: 'Takes a broker that is down out of the registry',
      params: IN_BROKER,
      querystring: optionsOf<RemoveBrokerOptions>({
        execute: EXECUTE,
        acceptDataLoss: doc('Removes a broker that holds unread messages, or has not been drained.', FLAG),
      }),
      response: { 200: BROKER_REMOVAL },
    },
    handler: async ({ params, query }) => (await backend.admin()).removeBroker(params.brokerId, { ...query }),
  });

  http.delete<{ Params: InReplica; Querystring: Execution }>('/v1/brokers/:brokerId/replicas/:replicaId', {
    config,
    schema: {
      operationId: 'removeReplica',
      summary: 'Takes a replica out of its set',
      params: objectOf<InReplica>({ brokerId: COUNT, replicaId: COUNT }),
      querystring: EXECUTION,
      response: { 200: REPLICA_REMOVAL },
    },
    handler: async ({ params, query }) =>
      (await backend.admin()).removeReplica(params.brokerId, params.replicaId, { ...query }),
  });
}
