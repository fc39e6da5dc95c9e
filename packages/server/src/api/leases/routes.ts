import { checkName, MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { abortSignalOf } from '../../http/abort-signal.ts';
import { ConcurrencyLimit } from '../../http/concurrency-limit.ts';
import { MAX_WAITING_RECEIVES } from '../../http/limits.ts';
import {
  COUNT,
  doc,
  enumOf,
  type Fields,
  FLAG,
  integer,
  listOf,
  objectOf,
  optionsOf,
  TEXT,
} from '../../http/schema.ts';
import {
  FOR_MEMBERS,
  GROUP_PARAMS,
  type GroupParams,
  messageSchema,
  READ_ENCODING,
  readStart,
  START,
  TAGS,
} from '../fields.ts';
import { resultReplies, resultsBody } from '../results.ts';
import { HttpConsumerPool } from './consumer-pool.ts';
import type { Lease } from './lease-table.ts';
import type { LeaseSubscription } from './leasing-consumer.ts';
import type { ReceiveOptions } from './pending-receive.ts';

interface ReceiveBody extends Omit<LeaseSubscription, 'group' | 'from'>, Omit<ReceiveOptions, 'isAllowed'> {
  from: string;
}

const LEASE_MS = doc('How long from now the caller has to acknowledge.', {
  ...integer(100, 3_600_000),
  default: 30_000,
});
const RECEIVE = optionsOf<ReceiveBody>(
  {
    topic: TEXT,
    maxMessages: { ...integer(1, 1000), default: 10 },
    waitMs: doc('How long to wait for a first message.', { ...integer(0, 60_000), default: 5000 }),
    leaseMs: LEASE_MS,
    from: { ...START, default: 'earliest' },
    tags: TAGS,
    encoding: READ_ENCODING,
    strategy: { ...enumOf('range', 'balanced', 'consistent-hash'), default: 'range' },
  },
  'topic',
);
const LEASED = messageSchema({ receipt: TEXT, attempt: doc('Counts from 1.', COUNT) });
const RECEIVED = objectOf(
  { messages: listOf(LEASED), problems: doc('What may have kept messages from coming.', listOf(TEXT)) },
  'problems',
);
const RECEIPTS = listOf(TEXT, { maxItems: 10_000 });
const NACK_REASON = 'Its receiver gave it back.';
const REASON = doc('Kept with a dead letter.', { ...TEXT, maxLength: 1000, default: NACK_REASON });
const DONE = { ok: true };

export function leaseRoutes(http: FastifyInstance): void {
  const { backend } = http;
  const pool = new HttpConsumerPool(backend);
  const receives = new ConcurrencyLimit(MAX_WAITING_RECEIVES, 'waiting receives');
  backend.beforeStop(() => pool.close());

  http.post<{ Params: GroupParams; Body: ReceiveBody }>('/v1/groups/:group/receive', {
    config: { access: FOR_MEMBERS },
    schema: {
      operationId: 'receive',
      summary: 'Leases messages to the caller. What is not acknowledged in time comes again',
      params: GROUP_PARAMS,
      body: RECEIVE,
      response: { 200: RECEIVED },
    },
    async handler({ params: { group }, body, principal }, reply) {
      const { topic, from, strategy, tags, ...limits } = body;
      const options: ReceiveOptions = {
        ...limits,
        isAllowed: (message) => principal.mayRead(topic, message),
      };
      checkName('group', group);
      checkName('topic', topic);
      const signal = abortSignalOf(reply, () => {
        principal.checkGroup(group);
        principal.checkSubscribe(topic);
      });
      const start = readStart('from', from, backend.broker.clock);
      const subscription = { group, topic, strategy, from: start, tags: tags && [...new Set(tags)].sort() };
      const { messages, problems } = await receives.run(() => pool.receive(subscription, options, signal));
      reply.type('application/json');
      return problems.length > 0 ? { messages, problems } : `{"messages":[${messages.join()}]}`;
    },
  });

  /** Adds a route that applies `act` to the lease of each receipt in the request. */
  function byReceipt<Body>(
    verb: string,
    summary: string,
    fields: Fields<Body>,
    act: (lease: Lease, body: Body) => void,
  ): void {
    http.post<{ Params: GroupParams }>(`/v1/groups/:group/${verb}`, {
      config: { access: FOR_MEMBERS },
      schema: {
        operationId: verb,
        summary,
        params: GROUP_PARAMS,
        body: optionsOf<{ receipts: string[] }>({ receipts: RECEIPTS, ...fields }, 'receipts'),
        response: resultReplies(objectOf({ ok: FLAG })),
      },
      handler(request, reply) {
        const body = request.body as Body & { receipts: string[] };
        const outcomes = body.receipts.map((receipt) => {
          const lease = pool.find(request.params.group, receipt);
          if (lease instanceof MetaqError) return lease;
          act(lease, body);
          return DONE;
        });
        return resultsBody(reply, outcomes);
      },
    });
  }

  byReceipt('ack', 'Finishes leased messages', {}, (lease) => lease.end());

  byReceipt<{ leaseMs: number }>(
    'extend',
    'Gives leases a new end',
    { leaseMs: LEASE_MS },
    (lease, { leaseMs }) => lease.extend(leaseMs),
  );

  byReceipt<{ reason: string; deadLetter?: boolean }>(
    'nack',
    'Fails leased messages, which come again after a backoff',
    {
      reason: REASON,
      deadLetter: doc('Makes them dead letters with no further attempt.', FLAG),
    },
    (lease, { reason, deadLetter }) =>
      lease.end(Object.assign(new Error(reason), deadLetter && { name: 'NonRetriableError' })),
  );

  http.post<{ Params: GroupParams }>('/v1/groups/:group/leave', {
    config: { access: FOR_MEMBERS },
    schema: {
      operationId: 'leave',
      summary: 'Has this broker commit, end its leases and leave the group, as it does by itself when idle',
      params: GROUP_PARAMS,
      body: optionsOf({}),
      response: { 200: objectOf({ topics: doc('Those that it was reading.', listOf(TEXT)) }) },
    },
    async handler({ params, principal }) {
      const isChosen = ({ group, topic }: LeaseSubscription): boolean =>
        group === params.group && principal.maySubscribe(topic);
      return { topics: await pool.leave(isChosen) };
    },
  });
}
