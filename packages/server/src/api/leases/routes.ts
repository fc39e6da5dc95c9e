import { checkName, MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { interruptionOf } from '../../http/interruption.ts';
import {
  among,
  COUNT,
  type Fields,
  FLAG,
  listOf,
  objectOf,
  optionsOf,
  TEXT,
  told,
  whole,
} from '../../http/schema.ts';
import {
  FOR_MEMBERS,
  IN_GROUP,
  type InGroup,
  MESSAGE_FIELDS,
  OPTIONAL_IN_MESSAGE,
  readStart,
  START,
  TAGS,
} from '../fields.ts';
import { resultReplies, resultsBody } from '../results.ts';
import type { Lease } from './leases.ts';
import type { Terms } from './member.ts';
import { Members } from './members.ts';
import type { Wish } from './receiver.ts';

interface ReceiveBody extends Omit<Terms, 'group' | 'from'>, Omit<Wish, 'isAllowed'> {
  from: string;
}

const LEASE_MS = told('How long from now the caller has to acknowledge.', {
  ...whole(100, 3_600_000),
  default: 30_000,
});
const RECEIVE = optionsOf<ReceiveBody>(
  {
    topic: TEXT,
    maxMessages: { ...whole(1, 1000), default: 10 },
    waitMs: told('How long to wait for a first message.', { ...whole(0, 60_000), default: 5000 }),
    leaseMs: LEASE_MS,
    from: { ...START, default: 'earliest' },
    tags: TAGS,
    strategy: { ...among('range', 'balanced', 'consistent-hash'), default: 'range' },
  },
  'topic',
);
const LEASED = objectOf(
  { receipt: TEXT, attempt: told('Counts from 1.', COUNT), ...MESSAGE_FIELDS },
  ...OPTIONAL_IN_MESSAGE,
);
const RECEIVED = objectOf(
  { messages: listOf(LEASED), problems: told('What may have kept messages from coming.', listOf(TEXT)) },
  'problems',
);
const RECEIPTS = listOf(TEXT, { maxItems: 10_000 });
const DONE = { ok: true };

export function leaseRoutes(http: FastifyInstance): void {
  const { backend } = http;
  const members = new Members(backend);
  backend.beforeStop(() => members.close());

  http.post<{ Params: InGroup; Body: ReceiveBody }>('/v1/groups/:group/receive', {
    config: FOR_MEMBERS,
    schema: {
      operationId: 'receive',
      summary: 'Leases messages to the caller. What is not acknowledged in time comes again',
      params: IN_GROUP,
      body: RECEIVE,
      response: { 200: RECEIVED },
    },
    async handler({ params: { group }, body, principal }, reply) {
      const { topic, from, strategy, tags, ...limits } = body;
      const wish: Wish = { ...limits, isAllowed: (message) => principal.mayRead(topic, message) };
      checkName('group', group);
      checkName('topic', topic);
      const interruption = interruptionOf(reply, () => {
        principal.checkGroup(group);
        principal.checkSubscribe(topic);
      });
      const terms = {
        group,
        topic,
        strategy,
        from: readStart('from', from, backend.broker.clock),
        tags: tags && [...new Set(tags)].sort(),
      };
      const { messages, problems } = await members.receive(terms, wish, interruption);
      reply.type('application/json');
      return problems.length > 0 ? { messages, problems } : `{"messages":[${messages.join()}]}`;
    },
  });

  /** A route that does one thing to each of some leases. */
  function byReceipt<Body>(
    verb: string,
    summary: string,
    fields: Fields<Body>,
    act: (lease: Lease, body: Body) => void,
  ): void {
    http.post<{ Params: InGroup }>(`/v1/groups/:group/${verb}`, {
      config: FOR_MEMBERS,
      schema: {
        operationId: verb,
        summary,
        params: IN_GROUP,
        body: optionsOf<{ receipts: string[] }>({ receipts: RECEIPTS, ...fields }, 'receipts'),
        response: resultReplies(objectOf({ ok: FLAG })),
      },
      handler(request, reply) {
        const body = request.body as Body & { receipts: string[] };
        const outcomes = body.receipts.map((receipt) => {
          const lease = members.find(request.params.group, receipt);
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
      reason: told('Kept with a dead letter.', {
        ...TEXT,
        maxLength: 1000,
        default: 'Its receiver gave it back.',
      }),
      deadLetter: told('Makes them dead letters with no further attempt.', FLAG),
    },
    (lease, { reason, deadLetter }) =>
      lease.end(Object.assign(new Error(reason), deadLetter && { name: 'NonRetriableError' })),
  );

  http.post<{ Params: InGroup }>('/v1/groups/:group/leave', {
    config: FOR_MEMBERS,
    schema: {
      operationId: 'leave',
      summary: 'Has this broker commit, end its leases and leave the group, as it does by itself when idle',
      params: IN_GROUP,
      body: optionsOf({}),
      response: { 200: objectOf({ topics: told('Those that it was reading.', listOf(TEXT)) }) },
    },
    handler: async ({ params, principal }) => ({
      topics: await members.leave(
        ({ group, topic }) => group === params.group && principal.maySubscribe(topic),
      ),
    }),
  });
}
