import { once } from 'node:events';
import type { Browsed } from '@metaq/admin';
import type { Gap } from '@metaq/common/protocol';
import { JsonWriter } from '@metaq/common/records';
import type { Encoding, Message } from '@metaq/consumer';
import type { FastifyInstance } from 'fastify';
import { abortSignalOf } from '../../http/abort-signal.ts';
import { ConcurrencyLimit } from '../../http/concurrency-limit.ts';
import { MAX_BROWSES, STALLED_MS } from '../../http/limits.ts';
import { COUNT, doc, enumOf, integer, listOf, objectOf, optionsOf, orNull, TEXT } from '../../http/schema.ts';
import {
  FOR_READERS,
  invalidField,
  messageSchema,
  PARTITION,
  POINT,
  READ_ENCODING,
  readPoint,
  TOPIC_PARAMS,
  type TopicParams,
} from '../fields.ts';

interface BrowseQuery {
  partition?: string;
  from: string;
  cursor?: string;
  key?: string;
  id?: string;
  header?: string[];
  encoding?: Encoding;
  limit?: number;
  searchMs: number;
}

/** A search must return its page before the server would close the silent connection. */
const MAX_SEARCH_MS = STALLED_MS - 30_000;

const QUERY = optionsOf<BrowseQuery>({
  partition: PARTITION,
  from: { ...POINT, default: 'earliest' },
  cursor: doc(
    'The "older" or "newer" of a page, in place of "from". Keep the other fields as they were.',
    TEXT,
  ),
  key: TEXT,
  id: TEXT,
  header: doc('As name=value. Only messages with all these headers.', listOf(TEXT)),
  encoding: READ_ENCODING,
  limit: { ...integer(1, 1000), default: 20 },
  searchMs: doc('The page ends after this long, with what has been found.', {
    ...integer(0, MAX_SEARCH_MS),
    default: MAX_SEARCH_MS,
  }),
});
const GAP = objectOf<Gap & { partition: string }>({
  partition: PARTITION,
  fromOffset: COUNT,
  toOffset: COUNT,
  reason: enumOf('retention', 'damage'),
});
const BROWSED = objectOf<Browsed>({
  messages: listOf(messageSchema()),
  gaps: listOf(GAP),
  unavailable: listOf(objectOf({ partition: PARTITION, problem: TEXT })),
  older: doc('The cursor of the page before this one, if there is more that way.', orNull(TEXT)),
  newer: doc('The cursor of the page after this one, if there is more that way.', orNull(TEXT)),
});

export function browseRoute(http: FastifyInstance): void {
  const browses = new ConcurrencyLimit(MAX_BROWSES, 'browses at once', 'Try again.');

  http.get<{ Params: TopicParams; Querystring: BrowseQuery }>('/v1/topics/:topic/messages', {
    config: { access: FOR_READERS },
    schema: {
      operationId: 'browse',
      summary: 'Reads a page of messages, by offset, time, key, id or header. No offsets move',
      params: TOPIC_PARAMS,
      querystring: QUERY,
      response: { 200: BROWSED },
    },
    async handler({ params: { topic }, query: { from, header = [], ...query }, principal }, reply) {
      const start = readPoint('from', from, http.backend.broker.clock);
      const options = { ...query, from: start, headers: readHeaders(header) };
      await browses.run(async () => {
        const signal = abortSignalOf(reply, () => principal.checkSubscribe(topic));
        const isAllowed = principal.checkRead(topic);
        const filter = isAllowed && (({ headers }: Message) => isAllowed(headers));
        const browsed = await (await http.backend.admin()).browse(topic, { ...options, filter, signal });
        signal.throwIfAborted();
        reply.type('application/json').send(new JsonWriter('exact').write(browsed));
        await Promise.race([once(signal, 'abort'), reply]);
      });
    },
  });
}

function readHeaders(pairs: readonly string[]): Record<string, string> {
  const entries = pairs.map((pair) => {
    const equals = pair.indexOf('=');
    if (equals > 0) return [pair.slice(0, equals), pair.slice(equals + 1)];
    throw invalidField('header', 'a name, "=" and a value', pair);
  });
  return Object.fromEntries(entries);
}
