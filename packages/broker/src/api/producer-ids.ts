import { randomUUID } from 'node:crypto';
import { Mutex } from '@metaq/common/async';
import { codecs, paths, updateNode } from '@metaq/common/zookeeper';
import type { ApiOptions } from './options.ts';

const BLOCK_IDS = 2 ** 16;
/** At this rate the ids stay below 2^53 for two centuries, and a block uses up 64 ms of the clock. */
const IDS_PER_MS = 1024;

/**
 * Hands out ids to Kafka's idempotent producers. It owns a block of ids, which it has reserved by raising a counter in
 * ZooKeeper. The counter also keeps up with the clock, so a ZooKeeper that was restored or lost gives no id out again.
 */
export class ProducerIdAllocator {
  readonly #options: Pick<ApiOptions, 'registry' | 'clock'>;
  readonly #mutex = new Mutex();
  #next = 0;
  #end = 0;

  constructor(options: Pick<ApiOptions, 'registry' | 'clock'>) {
    this.#options = options;
  }

  allocate(): Promise<number> {
    return this.#mutex.run(async () => {
      if (this.#next === this.#end) await this.#reserveBlock();
      return this.#next++;
    });
  }

  async #reserveBlock(): Promise<void> {
    const { registry, clock } = this.#options;
    let end = 0;
    await updateNode(registry, paths.producerIds, codecs.producerIds, (node) => {
      end = Math.max(node?.end ?? 0, Math.floor(clock.nowMs()) * IDS_PER_MS) + BLOCK_IDS;
      return { end, token: randomUUID() };
    });
    [this.#next, this.#end] = [end - BLOCK_IDS, end];
  }
}
