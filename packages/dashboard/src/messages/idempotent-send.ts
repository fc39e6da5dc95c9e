import { ApiError, api, type MessageLocation } from '../api.ts';

export type SendOutcome =
  | ({ state: 'stored'; wasStoredBefore: boolean; mayBeTwice: boolean } & MessageLocation)
  | { state: 'not-stored' | 'unknown'; reason: string };

/** The search starts this much earlier, in case the partition's broker has a slower clock than the page's broker. */
const CLOCK_MARGIN_S = 60;
const SEARCH_MS = 10_000;

/** Sends one message so that a retry stores no second copy. All attempts share one message id and idempotency key. */
export class IdempotentSend {
  readonly topic: string;
  /** Holds the fields of the message as JSON text, without the braces and without the id. */
  readonly jsonFields: string;
  // `crypto.randomUUID` is missing on a page that came over plain HTTP from another machine.
  readonly id =
    `dashboard-${Array.from(crypto.getRandomValues(new Uint32Array(3)), (n) => n.toString(36)).join('')}`;
  readonly #startedMs = Date.now();
  #isInDoubt = false;

  constructor(topic: string, jsonFields: string) {
    this.topic = topic;
    this.jsonFields = jsonFields;
  }

  async attempt(): Promise<SendOutcome> {
    // A broker forgets its idempotency keys when it restarts, so a retry first searches the topic for the message.
    const earlier = this.#isInDoubt ? await this.#lookUp() : 'absent';
    if (typeof earlier === 'object') return stored(earlier, { wasStoredBefore: true });
    try {
      const { id, topic, jsonFields } = this;
      const { isReplayed, ...place } = await api.send(topic, `{${jsonFields},"id":"${id}"}`, id);
      return stored(place, {
        wasStoredBefore: isReplayed && this.#isInDoubt,
        mayBeTwice: earlier === 'unsure' && !isReplayed,
      });
    } catch (error) {
      const reason = (error as Error).message;
      if (isDefinite(error)) return { state: this.#isInDoubt ? 'unknown' : 'not-stored', reason };
      this.#isInDoubt = true;
      const found = await this.#lookUp();
      return typeof found === 'object' ? stored(found) : { state: 'unknown', reason };
    }
  }

  /** Searches the topic for the message. The result is `unsure` if the topic could not be read to its end. */
  async #lookUp(): Promise<MessageLocation | 'absent' | 'unsure'> {
    const from = `${Math.ceil((Date.now() - this.#startedMs) / 1000) + CLOCK_MARGIN_S}s`;
    const search = { id: this.id, from, limit: 1, searchMs: SEARCH_MS };
    try {
      const signal = AbortSignal.timeout(2 * SEARCH_MS);
      const { messages, unavailable, newer } = await api.browse(this.topic, search, signal);
      return messages[0] ?? (unavailable.length === 0 && newer === null ? 'absent' : 'unsure');
    } catch (error) {
      return error instanceof ApiError && error.status === 404 ? 'absent' : 'unsure';
    }
  }
}

function stored(
  { partition, offset }: MessageLocation,
  { wasStoredBefore = false, mayBeTwice = false } = {},
): SendOutcome {
  return { state: 'stored', partition, offset, wasStoredBefore, mayBeTwice };
}

/** Tells whether an error proves that the message was not stored. A proxy's 502 or 504 does not. */
function isDefinite(error: unknown): boolean {
  if (!(error instanceof ApiError)) return false;
  return error.outcome === undefined ? error.status < 500 : error.outcome === 'not-written';
}

/** A JSON value is checked and then sent as it was typed, because parsing it would round large numbers. */
export function jsonFieldsOf({ value = '', key, tag, isJson }: Record<string, string>): string {
  try {
    if (isJson) JSON.parse(value);
  } catch (error) {
    throw new Error(`The value is not JSON. ${(error as Error).message}`);
  }
  const jsonFields = [
    `"value":${isJson ? value : JSON.stringify(value)}`,
    key && `"key":${JSON.stringify(key)}`,
    tag && `"tag":${JSON.stringify(tag)}`,
  ];
  return jsonFields.filter(Boolean).join(',');
}
