import {
  MetaqError,
  MIB,
  type PartitionRef,
  type ReplyOf,
  type RequestOf,
  toWireError,
} from '@metaq/common/protocol';
import type { Batch } from '@metaq/common/records';
import type { Principal } from '../security/principal.ts';
import type { Inspector } from './compressed-batch-checker.ts';
import { checkReadable, suspectedOriginalOf } from './duplicates.ts';
import { type Delivery, produce, splitBatches } from './produce.ts';
import type { Service } from './service.ts';

/** Past this the connection is not read, so that it cannot fill the memory that all producers share. */
const FULL_LINE_BYTES = MIB;

interface Waiting {
  who: Principal;
  partitions: PartitionRef[];
  batches: Batch[];
  bytes: number;
  answer(reply: ReplyOf<'produce'>): void;
}

/**
 * One connection's produce requests, in order. One with compressed batches waits for the inspector, one with
 * retries for a look at their originals, and whatever comes after it waits too. Each line offers one batch at a
 * time, so connections take turns.
 */
export class ProduceLine {
  readonly #service: Service;
  readonly #inspector: Inspector;
  readonly #onFullChange: () => void;
  readonly #waiting: Waiting[] = [];
  #bytes = 0;
  #isClosed = false;

  constructor(service: Service, inspector: Inspector, onFullChange: () => void) {
    this.#service = service;
    this.#inspector = inspector;
    this.#onFullChange = onFullChange;
  }

  get isFull(): boolean {
    return this.#bytes >= FULL_LINE_BYTES;
  }

  /** `body` is not kept. Unless this throws, `answer` is called once. */
  add(who: Principal, { partitions }: RequestOf<'produce'>, body: Buffer, answer: Waiting['answer']): void {
    const batches = splitBatches(body, partitions.length);
    const mustWait = (batch: Batch, entry: number): unknown =>
      isCompressed(batch) || suspectedOriginalOf(this.#service, partitions[entry] as PartitionRef, batch);
    if (this.#waiting.length === 0 && !batches.some(mustWait)) {
      produce(this.#service, { who, partitions, batches }, answer);
      return;
    }
    const copies = splitBatches(Buffer.from(body), partitions.length);
    this.#waiting.push({ who, partitions, batches: copies, bytes: body.length, answer });
    this.#count(body.length);
    if (this.#waiting.length === 1) this.#work().catch((error) => this.#service.asFailure(error));
  }

  /** What still waits is never appended: the client may have been told that it was not. */
  close(): void {
    this.#isClosed = true;
  }

  async #work(): Promise<void> {
    for (let next = this.#waiting[0]; next; next = this.#waiting[0]) {
      const { who, partitions, batches, bytes, answer } = next;
      const faults = await this.#inspect(batches);
      const damage = await this.#readOriginals(next);
      if (this.#isClosed) {
        const refusal = toWireError(new MetaqError('CONNECTION_LOST', 'The connection has closed.'));
        answer({ results: batches.map(() => refusal) });
      } else {
        produce(this.#service, { who, partitions, batches, faults, damage }, answer);
      }
      // Before it leaves the line, since reading on may add to it.
      this.#count(-bytes);
      this.#waiting.shift();
    }
  }

  async #inspect(batches: Batch[]): Promise<Delivery['faults']> {
    const faults = new Map<Batch, unknown>();
    for (const batch of batches.filter(isCompressed)) {
      if (this.#isClosed) break;
      await this.#inspector
        .inspect(batch, this.#service.settings.maxMessageSize)
        .catch((fault) => faults.set(batch, fault));
    }
    return faults;
  }

  async #readOriginals({ partitions, batches }: Waiting): Promise<Delivery['damage']> {
    const damage = new Map<Batch, unknown>();
    for (const [entry, batch] of batches.entries()) {
      const original = suspectedOriginalOf(this.#service, partitions[entry] as PartitionRef, batch);
      if (original) await checkReadable(original).catch((error) => damage.set(batch, error));
    }
    return damage;
  }

  #count(bytes: number): void {
    const wasFull = this.isFull;
    this.#bytes += bytes;
    if (this.isFull !== wasFull) this.#onFullChange();
  }
}

function isCompressed({ codec }: Batch): boolean {
  return codec !== 'none';
}
