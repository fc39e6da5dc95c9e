import { performance } from '@metaq/common/async';
import type { FetchBuffer, FetchedRange } from '@metaq/common/client';
import { type SlotHandover, slotOf } from '@metaq/common/protocol';
import { type Batch, readRecordKey, recordEnd } from '@metaq/common/records';
import type { TopicPartition } from '../topic-partition.ts';
import type { KeyMoveTracker } from './key-move-tracker.ts';
import { KeyMoveDeliveryGate } from './key-order-gate.ts';

interface BlockedBatch {
  generation: number;
  slots: readonly number[];
  obstacle: SlotHandover | 'layout';
  sinceMs: number;
}

/** A wait for another partition that lasts longer than this shows in `health()`. */
const LONG_WAIT_MS = 10_000;

/**
 * Wraps a partition's fetch buffer, and hides its next batch while any of that batch's keys has unfinished earlier
 * messages in another partition. That happens after keys have moved between partitions.
 */
export class KeyMoveHoldbackBuffer {
  readonly #topic: string;
  readonly #buffer: FetchBuffer;
  readonly #order: KeyMoveTracker;
  readonly #gate: KeyMoveDeliveryGate;
  readonly #onRelease: () => void;
  #blocked: BlockedBatch | undefined;

  constructor(
    { topic, partition }: TopicPartition,
    buffer: FetchBuffer,
    order: KeyMoveTracker,
    onRelease: () => void,
  ) {
    this.#topic = topic;
    this.#buffer = buffer;
    this.#order = order;
    this.#gate = new KeyMoveDeliveryGate(partition, (formerPartition, offset) =>
      order.hasReached(topic, formerPartition, offset),
    );
    this.#onRelease = onRelease;
  }

  get isWaiting(): boolean {
    return this.#blocked !== undefined;
  }

  get problem(): string | undefined {
    if (!this.#blocked || performance.now() - this.#blocked.sinceMs < LONG_WAIT_MS) return undefined;
    const { obstacle, generation } = this.#blocked;
    return obstacle === 'layout' || obstacle.seal === undefined
      ? `The partition waits for ZooKeeper to announce key generation ${generation}.`
      : `The partition's keys came from partition ${obstacle.from}, which must first be consumed up to offset ${obstacle.seal}.`;
  }

  head(): FetchedRange | undefined {
    if (this.#blocked) return undefined;
    const head = this.#buffer.head();
    const generation = head?.batch?.extensions.generation ?? 1;
    if (generation === 1) return head;

    let slots: number[] | undefined;
    const slotsOnce = (): number[] => (slots ??= slotsOf(head?.batch as Batch));
    const obstacle = this.#obstacle(generation, slotsOnce);
    if (!obstacle) return head;
    this.#blocked = { generation, slots: slotsOnce(), obstacle, sinceMs: performance.now() };
    this.#order.addWaiter(this.#review);
    // The partition that this one waits for may need the memory.
    this.#buffer.giveBack();
    return undefined;
  }

  shift(): void {
    this.#buffer.shift();
  }

  /** Stops waiting for the keys of the held batch to finish in their former partition, as when the reader stops or seeks. */
  stopWaiting(): void {
    this.#blocked = undefined;
    this.#order.removeWaiter(this.#review);
  }

  readonly #review = (): void => {
    const blocked = this.#blocked as BlockedBatch;
    const obstacle = this.#obstacle(blocked.generation, () => blocked.slots);
    if (obstacle) {
      blocked.obstacle = obstacle;
      return;
    }
    this.stopWaiting();
    this.#onRelease();
  };

  #obstacle(generation: number, slots: () => readonly number[]): BlockedBatch['obstacle'] | undefined {
    return this.#gate.obstacle(this.#order.historyFor(this.#topic, generation), generation, slots);
  }
}

function slotsOf({ records }: Batch): number[] {
  const slots = new Set<number>();
  for (let position = 0; position < records.length; position = recordEnd(records, position)) {
    const key = readRecordKey(records, position);
    if (key !== undefined) slots.add(slotOf(key));
  }
  return [...slots];
}
