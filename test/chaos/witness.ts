import { type Consumer, createConsumer } from '@metaq/consumer';
import { idOf } from '../support/history.ts';
import type { Output } from './output.ts';
import type { World } from './world.ts';

/**
 * A group that reads a round's topics as they are written. A drain waits for it, so it has seen all that left the cluster
 * with a removed broker, and the judges take those messages from it.
 */
export class Witness {
  readonly #consumer: Consumer;
  /** By topic, and then by partition and offset. */
  readonly #seen = new Map<string, Map<string, Output>>();

  static async open(world: World) {
    return new Witness(await createConsumer({ ...world.judgeOptions, group: 'witness' }));
  }

  private constructor(consumer: Consumer) {
    this.#consumer = consumer;
  }

  async follow(topic: string) {
    const seen = new Map<string, Output>();
    this.#seen.set(topic, seen);
    await this.#consumer.subscribe<Output['value']>(topic, ({ value, partition, offset, timestamp }) => {
      seen.set(`${partition} ${offset}`, { value: { id: idOf(value) }, partition, offset, timestamp });
    });
  }

  seenIn(topic: string) {
    return [...(this.#seen.get(topic)?.values() ?? [])];
  }

  close() {
    return this.#consumer.close();
  }
}
