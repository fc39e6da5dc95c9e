import { MetaqError } from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { Principal } from '../security/principal.ts';
import type { ServerConnection } from '../transport/server-connection.ts';
import type { ProduceApi, ProduceCallback, ProducedBatch } from './produce.ts';
import type { RequestErrorMapper } from './request-error-mapper.ts';

/**
 * Keeps one connection's produce requests in order, and counts their memory. A request is appended at once, unless it
 * or an earlier request has batches that need preparing. Each queue prepares one batch at a time, so that
 * connections take turns.
 */
export class ConnectionProduceQueue {
  readonly #api: ProduceApi;
  readonly #connection: ServerConnection;
  readonly #errors: RequestErrorMapper;
  readonly #waiting: {
    principal: Principal;
    batches: ProducedBatch[];
    bytes: number;
    isAnswered: boolean;
    done: ProduceCallback;
  }[] = [];

  constructor(api: ProduceApi, connection: ServerConnection, errors: RequestErrorMapper) {
    this.#api = api;
    this.#connection = connection;
    this.#errors = errors;
  }

  /**
   * Calls `onResults` once, unless it throws. The memory of the batches may be reused when this returns. A request that
   * is not `isAnswered` is appended even if its connection ends first, because its client will not send it again.
   */
  add(principal: Principal, batches: ProducedBatch[], onResults: ProduceCallback, isAnswered = true): void {
    const { requestMemory } = this.#connection;
    const bytes = batches.reduce((sum, { batch }) => sum + batch.bytes.length, 0);
    const done: ProduceCallback = (results) => {
      onResults(results);
      // A request that is answered at once has not been charged yet.
      queueMicrotask(() => requestMemory.refund(bytes));
    };
    if (this.#waiting.length === 0 && !batches.some((produced) => this.#api.needsPreparing(produced))) {
      this.#api.append(principal, batches, done);
    } else {
      for (const produced of batches) produced.batch = new Batch(Buffer.from(produced.batch.bytes));
      this.#waiting.push({ principal, batches, bytes, isAnswered, done });
      this.#connection.countQueued(bytes);
      if (this.#waiting.length === 1) this.#drain().catch((error) => this.#errors.refuse(error));
    }
    requestMemory.charge(bytes);
  }

  async #drain(): Promise<void> {
    const connection = this.#connection;
    for (let next = this.#waiting[0]; next; next = this.#waiting[0]) {
      const { principal, batches, bytes, isAnswered, done } = next;
      const isCancelled = (): boolean => isAnswered && connection.hasEnded;
      await this.#api.prepare(batches, isCancelled);
      // After the connection has ended, the client may have been told that its unanswered requests wrote nothing.
      if (isCancelled())
        done(batches.map(() => new MetaqError('CONNECTION_LOST', 'The connection has closed.')));
      else this.#api.append(principal, batches, done);
      // This may resume reading at once, so the request stays in the queue until then, or a second drain would start.
      connection.countQueued(-bytes);
      this.#waiting.shift();
    }
  }
}
