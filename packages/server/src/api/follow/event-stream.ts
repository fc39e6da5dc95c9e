import type { ServerResponse } from 'node:http';
import { KIB, MetaqError } from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import type { TopicTail } from '@metaq/consumer/tail';
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify';
import { failureOf, sendFailure, statusOf } from '../../http/failures.ts';
import { eventIdOf } from './event-id.ts';

/** A stream writes about this much per turn of the event loop, so that a backlog does not hold up the broker. */
const WRITE_BYTES = 64 * KIB;
/** A quiet stream sends a comment line this often, so that proxies do not close it. */
const HEARTBEAT_MS = 15_000;
/** When a client has read nothing for this long, the messages fetched for it are dropped to free memory. */
const STALL_MS = 250;

const RETRY_MS = 1000;

const HEADERS = {
  'content-type': 'text/event-stream',
  'cache-control': 'no-store',
  // Without this header, nginx would buffer the events.
  'x-accel-buffering': 'no',
  connection: 'close',
};

/**
 * A browser's `EventSource` reconnects after a stream has ended, but gives up for good on any status other than 200. So
 * a client that asks for events gets a retriable error as a stream with a single failure event.
 */
export function sendStreamFailure(error: FastifyError, request: FastifyRequest, reply: FastifyReply): void {
  const { accept, 'last-event-id': eventId } = request.headers;
  const isRetriable = error instanceof MetaqError && [429, 503].includes(statusOf(error));
  // By the standard, the first event of a stream clears the last id unless it has one.
  const start = `retry: ${RETRY_MS}\n${eventId ? `id: ${eventId}\n` : ''}`;
  if (isRetriable && accept?.includes(HEADERS['content-type']))
    reply
      .code(200)
      .headers(HEADERS)
      .send(start + failureEventOf(error));
  else sendFailure(error, request, reply);
}

function failureEventOf(error: MetaqError): string {
  return `event: failure\ndata: ${JSON.stringify(failureOf(error))}\n\n`;
}

/** Returns a message as JSON text, or `undefined` if the client may not read it. */
type MessageFormatter = (message: Message) => string | undefined;

/** Writes a topic's messages to one HTTP response as server-sent events, no faster than the client reads them. */
export class ServerSentEventStream {
  readonly #tail: TopicTail;
  readonly #response: ServerResponse;
  readonly #jsonOf: MessageFormatter;
  readonly #heartbeat: NodeJS.Timeout;
  #stall: NodeJS.Timeout | undefined;
  #unwritten = '';
  #lastId = '';
  #state: 'idle' | 'due' | 'blocked' | 'ended' = 'idle';

  constructor(tail: TopicTail, response: ServerResponse, jsonOf: MessageFormatter) {
    this.#jsonOf = jsonOf;
    this.#tail = tail;
    this.#response = response;
    this.#heartbeat = setInterval(() => this.#sendHeartbeat(), HEARTBEAT_MS);
  }

  begin(): void {
    this.#response.writeHead(200, HEADERS);
    this.#tail.begin({
      onReadable: () => this.#schedule(),
      onGap: (gap) => this.#add('event: gap\n', JSON.stringify(gap)),
      onFailure: (error) => this.end(error),
    });
    // The id of the start event lets a client that is cut off before the first message resume without a gap.
    this.#add('event: start\n', '{}');
  }

  /** Ends the response. If an error is given, it is sent as the last event. */
  end(error?: MetaqError): void {
    if (this.#state === 'ended') return;
    this.#state = 'ended';
    clearInterval(this.#heartbeat);
    clearTimeout(this.#stall);
    this.#tail.close();
    this.#response.end(error && failureEventOf(error));
  }

  #add(heading: string, json: string): void {
    this.#lastId = eventIdOf(this.#tail.bookmark);
    this.#unwritten += `${heading}id: ${this.#lastId}\ndata: ${json}\n\n`;
  }

  /** Sends a heartbeat. In a large topic it carries a newer resume id, which raises no event since it has no data. */
  #sendHeartbeat(): void {
    if (this.#state !== 'idle') return;
    const { bookmark } = this.#tail;
    const id = bookmark.anchors.size > 0 ? eventIdOf(bookmark) : this.#lastId;
    this.#response.write(id === this.#lastId ? ':\n\n' : `id: ${id}\n\n`);
    this.#lastId = id;
  }

  #schedule(): void {
    if (this.#state !== 'idle') return;
    this.#state = 'due';
    setImmediate(() => this.#state === 'due' && this.#write());
  }

  #write(): void {
    this.#state = 'idle';
    while (this.#unwritten.length < WRITE_BYTES) {
      const message = this.#tail.next();
      if (!message) break;
      const json = this.#jsonOf(message);
      if (json !== undefined) this.#add('', json);
    }
    const text = this.#unwritten;
    if (text === '') return;
    this.#unwritten = '';
    this.#state = 'blocked';
    this.#stall = setTimeout(() => this.#tail.giveBack(), STALL_MS);
    this.#response.write(text, () => {
      clearTimeout(this.#stall);
      if (this.#state !== 'blocked') return;
      this.#state = 'idle';
      this.#schedule();
    });
  }
}
