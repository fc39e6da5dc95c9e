import { coalesce, performance, setImmediate } from '@metaq/common/async';
import type { BrokerConnection } from '@metaq/common/client';
import {
  FULL_BATCH_BYTES,
  fromWireError,
  KIB,
  type Logger,
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  type WireError,
} from '@metaq/common/protocol';
import { Batch, toVersion1, unpackBatch } from '@metaq/common/records';
import type { BrokerLinks } from './context.ts';
import type { OutgoingBatch } from './outgoing-batch.ts';

/** While this many requests are unanswered, small batches wait and grow. */
const EAGER_REQUESTS = 4;
const MAX_REQUESTS = 16;
const MAX_BATCHES_PER_REQUEST = 2048;

/**
 * Once this much is waiting, a request is sent without waiting for the end of the caller's turn, so that the broker works
 * in parallel. The threshold rises with unanswered requests and with partitions, to avoid small batches.
 */
const EARLY_BYTES = 192 * KIB;
const EARLY_BYTES_PER_REQUEST = 256 * KIB;
const EARLY_BYTES_PER_PARTITION = 8 * KIB;

const REPORT_EVERY_MS = 10_000;

/** What a sender needs of a partition's queue. */
export interface BatchSource {
  readonly ref: PartitionRef;
  /** Returns the batch to send next, if one may be sent now. */
  next(maxValueBytes: number): OutgoingBatch | undefined;
  /** Records that the batch which `next` returned is being sent, and returns its bytes. */
  startSending(batch: OutgoingBatch): [header: Buffer, records: Buffer];
  /** Takes the broker's answer for a batch: its base offset, or the reason why it has none. */
  answer(batch: OutgoingBatch, result: number | MetaqError): void;
}

interface ProduceRequest {
  queues: BatchSource[];
  batches: OutgoingBatch[];
  partitions: PartitionRef[];
  body: Buffer[];
  bytes: number;
}

/**
 * Decides when to send batches to one broker, and packs those of many partitions into each request. It owns the count of
 * requests in flight and the list of queues that have something to send.
 */
export class BrokerSender {
  readonly #cluster: BrokerLinks;
  readonly #logger: Logger;
  readonly #brokerId: number;
  /** The queues that may have a batch to send, in the order in which they will be asked. */
  readonly #due = new Set<BatchSource>();
  #requests = 0;
  /** The bytes that have been added to batches since the last request was sent. */
  #freshBytes = 0;
  readonly #schedule = coalesce(setImmediate, () => this.#dispatch(EAGER_REQUESTS));
  #reportedAtMs = Number.NEGATIVE_INFINITY;

  constructor(cluster: BrokerLinks, brokerId: number, logger: Logger) {
    this.#cluster = cluster;
    this.#logger = logger;
    this.#brokerId = brokerId;
  }

  get outage(): MetaqError | undefined {
    const link = this.#cluster.link(this.#brokerId);
    return link.status === 'down' ? link.reason : undefined;
  }

  /** `queue` will be asked for its batches when this turn of the event loop ends. */
  wake(queue: BatchSource): void {
    this.#due.add(queue);
    this.#schedule();
  }

  noteBytes(bytes: number): void {
    this.#freshBytes += bytes;
    if (this.#freshBytes < Math.min(EARLY_BYTES + this.#requests * EARLY_BYTES_PER_REQUEST, FULL_BATCH_BYTES))
      return;
    if (this.#freshBytes < this.#due.size * EARLY_BYTES_PER_PARTITION) return;
    this.#freshBytes = 0;
    this.#dispatch(MAX_REQUESTS);
  }

  /** Logs a refusal that will be retried, at most once in 10 seconds. */
  report({ code, message }: MetaqError): void {
    const nowMs = performance.now();
    // NOT_LEADER is not logged, because it is normal while a broker stops.
    if (code === 'NOT_LEADER' || nowMs - this.#reportedAtMs < REPORT_EVERY_MS) return;
    this.#reportedAtMs = nowMs;
    const brokerId = this.#brokerId;
    this.#logger.warn({ brokerId, code }, `Broker ${brokerId} refuses messages: ${message}`);
  }

  #dispatch(maxRequests: number): void {
    const link = this.#cluster.link(this.#brokerId);
    if (link.status !== 'up') return;
    while (this.#requests < maxRequests && this.#due.size > 0) {
      const request = this.#buildRequest(link.greeting);
      if (request.batches.length > 0) this.#send(link.connection, request);
    }
  }

  #buildRequest({ maxMessageBytes: maxValueBytes, batchVersion }: ReplyOf<'hello'>): ProduceRequest {
    const request: ProduceRequest = { queues: [], batches: [], partitions: [], body: [], bytes: 0 };
    for (const queue of this.#due) {
      this.#due.delete(queue);
      for (let batch = queue.next(maxValueBytes); batch; batch = queue.next(maxValueBytes)) {
        if (!hasRoom(request, batch)) {
          this.#due.add(queue);
          return request;
        }
        const encoded = queue.startSending(batch);
        const parts = batchVersion === undefined ? this.#inVersion1(encoded) : encoded;
        if (parts instanceof MetaqError) {
          queue.answer(batch, parts);
          continue;
        }
        request.queues.push(queue);
        request.batches.push(batch);
        request.partitions.push(queue.ref);
        for (const part of parts) {
          request.body.push(part);
          request.bytes += part.length;
        }
      }
    }
    return request;
  }

  /** Returns the batch for a broker of 0.1.0, or the reason why that broker cannot take it. */
  #inVersion1(encoded: Buffer[]): Buffer[] | MetaqError {
    try {
      const batch = unpackBatch(new Batch(Buffer.concat(encoded)));
      return toVersion1(batch, `Broker ${this.#brokerId}`).map(({ bytes }) => bytes);
    } catch (error) {
      if (error instanceof MetaqError) return error;
      throw error;
    }
  }

  #send(connection: BrokerConnection, request: ProduceRequest): void {
    this.#requests++;
    this.#freshBytes = 0;
    const { queues, batches } = request;
    const answer = (resultAt: (index: number) => number | MetaqError): void => {
      this.#requests--;
      for (let index = 0; index < batches.length; index++) {
        queues[index]?.answer(batches[index] as OutgoingBatch, resultAt(index));
      }
      if (this.#due.size > 0) this.#schedule();
    };
    connection.request('produce', { partitions: request.partitions }, request.body).then(
      ({ reply }) => answer((index) => readResult(reply?.results?.[index])),
      (error: MetaqError) => answer(() => error),
    );
    connection.flush();
  }
}

/** The new batch's header is not counted, because a broker's limit allows for it. */
function hasRoom({ batches, bytes }: ProduceRequest, batch: OutgoingBatch): boolean {
  if (batches.length === 0) return true;
  return batches.length < MAX_BATCHES_PER_REQUEST && bytes + batch.bytes <= FULL_BATCH_BYTES;
}

function readResult(result: number | WireError | undefined): number | MetaqError {
  if (typeof result === 'number') return result;
  if (result) return fromWireError(result);
  return new MetaqError('BAD_FRAME', "The broker's reply has no result for a batch.", { outcome: 'unknown' });
}
