import type { PlainMessage } from '@metaq/admin';
import { checkName, MetaqError, MIB } from '@metaq/common/protocol';
import { formatServer } from '@metaq/common/zookeeper';
import type { DelayedMessage, Producer, SendBatchError, SendResult } from '@metaq/producer';
import { messageOfJson } from '@metaq/producer/message-json';
import type { FastifyInstance } from 'fastify';
import { LazyClient } from '../http/lazy-client.ts';
import type { HttpRouteServices } from '../http/route-services.ts';
import {
  COUNT,
  doc,
  type Fields,
  FLAG,
  listOf,
  objectOf,
  optionsOf,
  orNull,
  recordOf,
  type Schema,
  TEXT,
} from '../http/schema.ts';
import { compileLazily } from '../http/validation.ts';
import { ENCODING, HEADER_LIST, PARTITION, TOPIC_PARAMS, type TopicParams } from './fields.ts';
import { IdempotencyCache } from './idempotency.ts';
import { resultReplies, resultsBody } from './results.ts';

const MAX_MESSAGES = 10_000;
const MIN_BODY_LIMIT = 8 * MIB;
const BUFFER_BYTES = 64 * MIB;

type ExactFields = Pick<PlainMessage, 'keyBase64' | 'headerList' | 'valueBase64' | 'valuePacked'>;

const TIME: Schema = { type: ['number', 'string', 'null'] };
const MESSAGE_FIELDS: Fields<Omit<DelayedMessage, 'signal'> & ExactFields> = {
  value: doc('Any JSON. An integer past 2^53 is stored as a bigint.', {}),
  valueBase64: doc('In place of value, for bytes.', TEXT),
  valuePacked: doc('The exact value, as it was received. A value beside it must be its likeness.', TEXT),
  key: doc('Messages with one key go to one partition, in order.', orNull(TEXT)),
  keyBase64: doc('The key as bytes. A key beside it must be their text.', orNull(TEXT)),
  tag: orNull(TEXT),
  headers: orNull(recordOf(TEXT)),
  headerList: doc(
    'Headers that may repeat, or be bytes or null. Headers beside it must match.',
    orNull(HEADER_LIST),
  ),
  isTombstone: doc('The message has no value, and so deletes its key.', orNull(FLAG)),
  encoding: doc('With json, the value is stored as JSON text, which any program can read.', ENCODING),
  createdAt: doc('Epoch milliseconds, or an ISO 8601 time with its zone. Now by default.', TIME),
  id: doc('Lets consumers recognise a resend. The broker does not compare ids.', orNull(TEXT)),
  partition: orNull(PARTITION),
  delayMs: { type: ['number', 'null'], minimum: 0 },
  deliverAt: doc('Epoch milliseconds, or an ISO 8601 time with its zone.', TIME),
};
const bodyOf = (message: Schema): Schema =>
  objectOf({ messages: listOf(message, { maxItems: MAX_MESSAGES }) });
const RESULT = objectOf<SendResult>(
  { id: TEXT, partition: PARTITION, offset: doc('A delayed message has none yet.', COUNT) },
  'offset',
);
const HEADERS = {
  type: 'object',
  properties: {
    'idempotency-key': doc(
      'For ten minutes, this replica answers a repeat with the same key from memory.',
      TEXT,
    ),
  },
};

export function publishRoute(http: FastifyInstance): void {
  const { backend } = http;
  // Base64 and JSON escapes make a message larger in the request than in the log.
  const usualBodyLimit = Math.max(MIN_BODY_LIMIT, 2 * backend.config.system.maxMessageSize);
  const bodyLimitOf = ({ topic }: TopicParams): number =>
    Math.max(usualBodyLimit, 2 * (backend.started?.highestMessageLimit(topic) ?? 0));
  const producer = new LazyClient(() => openProducer(backend, BUFFER_BYTES + usualBodyLimit));
  backend.beforeStop(() => producer.close());
  const cache = new IdempotencyCache();

  /** Sends the messages, and returns a result or a `MetaqError` for each of them. */
  async function publish(topic: string, given: readonly unknown[]): Promise<object[]> {
    const entries = given.map(readMessage);
    const messages = entries.filter((entry): entry is DelayedMessage => !(entry instanceof MetaqError));
    const nowMs = backend.broker.clock.nowMs();
    const timed = messages.map((message) => withDueTime(message, nowMs));
    const sent = await (await producer.get()).sendBatch(topic, timed).catch(resultsOf);
    let next = 0;
    return entries.map((entry) => (entry instanceof MetaqError ? entry : (sent[next++] as object)));
  }

  http.post<{ Params: TopicParams; Body: { messages: unknown[] } }>('/v1/topics/:topic/messages', {
    config: { access: (principal, { topic }) => principal.checkPublish(topic), bodyLimitOf },
    schema: {
      operationId: 'publish',
      summary: 'Stores messages, and answers once they are on disk',
      params: TOPIC_PARAMS,
      headers: HEADERS,
      body: bodyOf(optionsOf(MESSAGE_FIELDS)),
      response: resultReplies(RESULT),
    },
    // Each message is validated separately later on, so that an invalid one does not fail the others.
    validatorCompiler: (part) =>
      compileLazily(part.httpPart === 'body' ? { ...part, schema: bodyOf({}) } : part),
    async handler({ params: { topic }, body: { messages }, headers, principal }, reply) {
      checkName('topic', topic);
      const key = headers['idempotency-key'];
      if (!key) return resultsBody(reply, await publish(topic, messages));
      const scope = [principal.name, topic, String(key)];
      const { outcomes, isReplayed } = cache.run(scope, messages, () => publish(topic, messages));
      if (isReplayed) reply.header('idempotent-replayed', 'true');
      return resultsBody(reply, await outcomes);
    },
  });
}

function readMessage(entry: unknown): DelayedMessage | MetaqError {
  try {
    return messageOfJson(entry);
  } catch (error) {
    return error as MetaqError;
  }
}

/** Turns a delay into a due time by the broker's steady clock. The producer would use the system's clock. */
function withDueTime(message: DelayedMessage, nowMs: number): DelayedMessage {
  const { delayMs, deliverAt } = message;
  const isRelative = typeof delayMs === 'number' && delayMs >= 0 && deliverAt === undefined;
  return isRelative ? { ...message, delayMs: undefined, deliverAt: nowMs + delayMs } : message;
}

function resultsOf(error: SendBatchError): SendBatchError['results'] {
  if (!error.results) throw error;
  return error.results;
}

async function openProducer(backend: HttpRouteServices, maxBufferBytes: number): Promise<Producer> {
  const { createProducer } = await import('@metaq/producer');
  if (backend.hasZooKeeper) return createProducer({ ...backend.clientOptions(), maxBufferBytes });
  const { security, broker, logger } = backend;
  const brokers = [formatServer(broker.peerAddress)];
  return createProducer({ ...security.access, brokers, logger, maxBufferBytes });
}
