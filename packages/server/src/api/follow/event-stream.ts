import type { ServerResponse } from 'node:http';
import { KIB, type MetaqError } from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import { messageJson } from '@metaq/consumer/message-json';
import type { Tail } from '@metaq/consumer/tail';
import { failureOf } from '../../http/failures.ts';
import { eventIdOf } from './event-id.ts';

/** One write a turn, so that a follower with a backlog does not hold up the broker. */
const WRITE_BYTES = 64 * KIB;
/** A comment this often keeps proxies from ending a quiet stream. */
const HEARTBEAT_MS = 15_000;
/** A reader that takes nothing for this long gives up what has been fetched for it. */
const STALL_MS = 250;

/** Writes a tail as server-sent events, no faster than its reader takes them. */
export class EventStream {
  readonly #tail: Tail;
  readonly #response: ServerResponse;
  readonly #isAllowed: (message: Message) => boolean;
  readonly #heartbeat: NodeJS.Timeout;
  #stall: NodeJS.Timeout | undefined;
  #unwritten = '';
  #state: 'idle' | 'due' | 'blocked' | 'ended' = 'idle';

  constructor(tail: Tail, response: ServerResponse, isAllowed: (message: Message) => boolean) {
    this.#isAllowed = isAllowed;
    this.#tail = tail;
    this.#response = response;
    this.#heartbeat = setInterval(() => this.#state === 'idle' && response.write(':\n\n'), HEARTBEAT_MS);
  }

  begin(): void {
    this.#response.writeHead(200, {
      'content-type': 'text/event-stream',
      'cache-control': 'no-store',
      // Or nginx would hold events back.
      'x-accel-buffering': 'no',
      connection: 'close',
    });
    this.#tail.begin({
      onReadable: () => this.#schedule(),
      onGap: (gap) => this.#add('event: gap\n', JSON.stringify(gap)),
      onFailure: (error) => this.end(error),
    });
    // Its id lets a reader that is cut off before the first message miss nothing.
    this.#add('event: start\n', '{}');
  }

  /** An error is the last event. */
  end(error?: MetaqError): void {
    if (this.#state === 'ended') return;
    this.#state = 'ended';
    clearInterval(this.#heartbeat);
    clearTimeout(this.#stall);
    this.#tail.close();
    this.#response.end(error && `event: failure\ndata: ${JSON.stringify(failureOf(error))}\n\n`);
  }

  #add(heading: string, json: string): void {
    this.#unwritten += `${heading}id: ${eventIdOf(this.#tail.bookmark)}\ndata: ${json}\n\n`;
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
      if (this.#isAllowed(message)) this.#add('', messageJson(message, 'exact'));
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
