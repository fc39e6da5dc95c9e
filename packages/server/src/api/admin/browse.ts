import { once } from 'node:events';
import type { Browsed, PlainMessage } from '@metaq/admin';
import { MetaqError, quote } from '@metaq/common/protocol';
import { JsonWriter } from '@metaq/common/records';
import type { Message } from '@metaq/consumer';
import type { FastifyInstance } from 'fastify';
import { abortSignalOf } from '../../http/abort-signal.ts';
import { MAX_BROWSES, STALLED_MS } from '../../http/limits.ts';
import { doc, integer, listOf, objectOf, optionsOf, orNull, TEXT } from '../../http/schema.ts';
import {
  FOR_READERS,
  GAP,
  MESSAGE_FIELDS,
  OPTIONAL_IN_MESSAGE,
  PARTITION,
  POINT,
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
  limit?: number;
  searchMs: number;
}

/** A search ends its page in good time, before its silent connection would be closed. */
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
  limit: { ...integer(1, 1000), default: 20 },
  searchMs: doc('The page ends after this long, with what has been found.', {
    ...integer(0, MAX_SEARCH_MS),
    default: MAX_SEARCH_MS,
  }),
});
const BROWSED = objectOf<Browsed>({
  messages: listOf(objectOf<PlainMessage>(MESSAGE_FIELDS, ...OPTIONAL_IN_MESSAGE)),
  gaps: listOf(GAP),
  unavailable: listOf(objectOf({ partition: PARTITION, problem: TEXT })),
  older: doc('The cursor of the page before this one, if there is more that way.', orNull(TEXT)),
  newer: doc('The cursor of the page after this one, if there is more that way.', orNull(TEXT)),
});

export function browseRoute(http: FastifyInstance): void {
  let browses = 0;

  http.get<{ Params: TopicParams; Querystring: BrowseQuery }>('/v1/topics/:topic/messages', {
    config: FOR_READERS,
    schema: {
      operationId: 'browse',
      summary: 'Reads a page of messages, by offset, time, key, id or header. No offsets move',
      params: TOPIC_PARAMS,
      querystring: QUERY,
      response: { 200: BROWSED },
    },
    async handler({ params: { topic }, query: { from, header = [], ...query }, principal }, reply) {
      const options = {
        ...query,
        from: readPoint('from', from, http.backend.broker.clock),
        headers: readHeaders(header),
      };
      if (browses === MAX_BROWSES)
        throw new MetaqError(
          'TOO_MANY_CONNECTIONS',
          `The limit of ${MAX_BROWSES} browses at once is reached. Try again.`,
        );
      browses++;
      try {
        const signal = abortSignalOf(reply, () => principal.checkSubscribe(topic));
        const isAllowed = principal.checkRead(topic);
        const filter = isAllowed && (({ headers }: Message) => isAllowed(headers));
        const browsed = await (await http.backend.admin()).browse(topic, { ...options, filter, signal });
        signal.throwIfAborted();
        reply.type('application/json').send(new JsonWriter('exact').write(browsed));
        await Promise.race([once(signal, 'abort'), reply]);
      } finally {
        browses--;
      }
    },
  });
}

function readHeaders(pairs: readonly string[]): Record<string, string> {
  const entries = pairs.map((pair) => {
    const equals = pair.indexOf('=');
    if (equals > 0) return [pair.slice(0, equals), pair.slice(equals + 1)];
    throw new MetaqError(
      'INVALID_OPTION',
      `"header" must be a name, "=" and a value, not ${quote(pair.slice(0, 100))}.`,
    );
  });
  return Object.fromEntries(entries);
}
