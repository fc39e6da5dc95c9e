import { performance } from '@metaq/common/async';
import type { FetchBuffer, FetchedRange } from '@metaq/common/client';
import { type SlotHandover, slotOf } from '@metaq/common/protocol';
import { type Batch, HAS_KEY, readRecordText, recordEnd } from '@metaq/common/records';
import type { TopicPartition } from '../topic-partition.ts';
import type { KeyOrder } from './key-move-tracker.ts';
import { SlotGate } from './slot-gate.ts';

interface Held {
  generation: number;
  slots: readonly number[];
  obstacle: SlotHandover | 'layout';
  sinceMs: number;
}

/** A hold that lasts longer than this is worth a mention in `health()`. */
const LONG_HOLD_MS = 10_000;

/** A partition's feed, which shows nothing while its next batch has keys with earlier messages elsewhere. */
export class KeyHold {
  readonly #topic: string;
  readonly #feed: FetchBuffer;
  readonly #order: KeyOrder;
  readonly #gate: SlotGate;
  readonly #onRelease: () => void;
  #held: Held | undefined;

  constructor(
    { topic, partition }: TopicPartition,
    feed: FetchBuffer,
    order: KeyOrder,
    onRelease: () => void,
  ) {
    this.#topic = topic;
    this.#feed = feed;
    this.#order = order;
    this.#gate = new SlotGate(partition, (giver, offset) => order.hasReached(topic, giver, offset));
    this.#onRelease = onRelease;
  }

  get isHeld(): boolean {
    return this.#held !== undefined;
  }

  get problem(): string | undefined {
    if (!this.#held || performance.now() - this.#held.sinceMs < LONG_HOLD_MS) return undefined;
    const { obstacle, generation } = this.#held;
    return obstacle === 'layout' || obstacle.seal === undefined
      ? `It waits for ZooKeeper to tell of key generation ${generation}.`
      : `Its keys came from partition ${obstacle.from}, which must first be consumed up to offset ${obstacle.seal}.`;
  }

  head(): FetchedRange | undefined {
    if (this.#held) return undefined;
    const head = this.#feed.head();
    const generation = head?.batch?.extensions.generation ?? 1;
    if (generation === 1) return head;

    let slots: number[] | undefined;
    const slotsOnce = (): number[] => (slots ??= slotsOf(head?.batch as Batch));
    const obstacle = this.#obstacle(generation, slotsOnce);
    if (!obstacle) return head;
    this.#held = { generation, slots: slotsOnce(), obstacle, sinceMs: performance.now() };
    this.#order.addWaiter(this.#review);
    // The partition that it waits for may need the memory.
    this.#feed.giveBack();
    return undefined;
  }

  shift(): void {
    this.#feed.shift();
  }

  /** The reader has stopped, or goes on from another offset. */
  forget(): void {
    this.#held = undefined;
    this.#order.removeWaiter(this.#review);
  }

  readonly #review = (): void => {
    const held = this.#held as Held;
    const obstacle = this.#obstacle(held.generation, () => held.slots);
    if (obstacle) {
      held.obstacle = obstacle;
      return;
    }
    this.forget();
    this.#onRelease();
  };

  #obstacle(generation: number, slots: () => readonly number[]): Held['obstacle'] | undefined {
    return this.#gate.obstacle(this.#order.historyFor(this.#topic, generation), generation, slots);
  }
}

function slotsOf({ records }: Batch): number[] {
  const slots = new Set<number>();
  for (let position = 0; position < records.length; position = recordEnd(records, position)) {
    const key = readRecordText(records, position, HAS_KEY);
    if (key !== undefined) slots.add(slotOf(key));
  }
  return [...slots];
}
