import { performance, setImmediate } from '@metaq/common/async';
import type { Connection } from '@metaq/common/client';
import {
  FULL_BATCH_BYTES,
  fromWireError,
  KIB,
  MetaqError,
  type PartitionRef,
  type WireError,
} from '@metaq/common/protocol';
import type { Context } from '../context.ts';
import type { OutgoingBatch } from './outgoing-batch.ts';
import type { PartitionQueue } from './partition-queue.ts';

/** With this many requests unanswered, small batches wait and grow. */
const EAGER_REQUESTS = 4;
const MAX_REQUESTS = 16;
const MAX_BATCHES_PER_REQUEST = 2048;

/**
 * This much leaves in the middle of the caller's turn, so that the broker works while the caller goes on.
 * It takes more while the broker has work in hand, and over many partitions, where small batches would not pay.
 */
const EARLY_BYTES = 192 * KIB;
const EARLY_BYTES_PER_REQUEST = 256 * KIB;
const EARLY_BYTES_PER_PARTITION = 8 * KIB;

const REPORT_EVERY_MS = 10_000;

interface Load {
  queues: PartitionQueue[];
  batches: OutgoingBatch[];
  partitions: PartitionRef[];
  body: Buffer[];
  bytes: number;
}

/** Decides when the batches for one broker leave, and packs those of many partitions into each request. */
export class BrokerSender {
  readonly #context: Context;
  readonly #brokerId: number;
  /** The queues that may have a batch to send, in the order of their turns. */
  readonly #due = new Set<PartitionQueue>();
  #requests = 0;
  /** Appended since the last request left. */
  #freshBytes = 0;
  #isScheduled = false;
  #reportedAtMs = Number.NEGATIVE_INFINITY;

  constructor(context: Context, brokerId: number) {
    this.#context = context;
    this.#brokerId = brokerId;
  }

  get outage(): MetaqError | undefined {
    const link = this.#context.cluster.link(this.#brokerId);
    return link.status === 'down' ? link.reason : undefined;
  }

  /** `queue` will be asked for its batches when this turn of the event loop ends. */
  wake(queue: PartitionQueue): void {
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

  /** Logs a refusal that will be retried, though not one for each partition and try. */
  report({ code, message }: MetaqError): void {
    const nowMs = performance.now();
    // A broker that is stopping is no cause for alarm.
    if (code === 'NOT_LEADER' || nowMs - this.#reportedAtMs < REPORT_EVERY_MS) return;
    this.#reportedAtMs = nowMs;
    const brokerId = this.#brokerId;
    this.#context.settings.logger.warn({ brokerId, code }, `Broker ${brokerId} refuses messages: ${message}`);
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(this.#onTurnEnd);
  }

  readonly #onTurnEnd = (): void => {
    this.#isScheduled = false;
    this.#dispatch(EAGER_REQUESTS);
  };

  #dispatch(maxRequests: number): void {
    const link = this.#context.cluster.link(this.#brokerId);
    if (link.status !== 'up') return;
    while (this.#requests < maxRequests && this.#due.size > 0) {
      const load = this.#load(link.greeting.maxMessageBytes);
      if (load.batches.length > 0) this.#send(link.connection, load);
    }
  }

  #load(maxValueBytes: number): Load {
    const load: Load = { queues: [], batches: [], partitions: [], body: [], bytes: 0 };
    for (const queue of this.#due) {
      this.#due.delete(queue);
      for (let batch = queue.next(maxValueBytes); batch; batch = queue.next(maxValueBytes)) {
        if (!hasRoom(load, batch)) {
          this.#due.add(queue);
          return load;
        }
        const [header, records] = queue.depart(batch);
        load.queues.push(queue);
        load.batches.push(batch);
        load.partitions.push(queue.ref);
        load.body.push(header, records);
        load.bytes += header.length + records.length;
      }
    }
    return load;
  }

  #send(connection: Connection, load: Load): void {
    this.#requests++;
    this.#freshBytes = 0;
    const { queues, batches } = load;
    const answer = (resultAt: (index: number) => number | MetaqError): void => {
      this.#requests--;
      for (let index = 0; index < batches.length; index++) {
        queues[index]?.answer(batches[index] as OutgoingBatch, resultAt(index));
      }
      if (this.#due.size > 0) this.#schedule();
    };
    connection.request('produce', { partitions: load.partitions }, load.body).then(
      ({ reply }) => answer((index) => readResult(reply?.results?.[index])),
      (error: MetaqError) => answer(() => error),
    );
    connection.flush();
  }
}

/** The batch's header is not counted: a broker allows for that much more. */
function hasRoom({ batches, bytes }: Load, batch: OutgoingBatch): boolean {
  if (batches.length === 0) return true;
  return batches.length < MAX_BATCHES_PER_REQUEST && bytes + batch.bytes <= FULL_BATCH_BYTES;
}

export function readResult(result: number | WireError | undefined): number | MetaqError {
  if (typeof result === 'number') return result;
  if (result) return fromWireError(result);
  return new MetaqError('BAD_FRAME', "The broker's reply has no result for a batch.", { outcome: 'unknown' });
}
