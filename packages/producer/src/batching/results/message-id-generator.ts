import { randomBytes } from 'node:crypto';
import { messageId } from '@metaq/common/records';

/** A block is a range of message numbers whose ids differ only in their last two base-36 digits. */
const BLOCK = 36 ** 2;
const ENDINGS = Array.from({ length: BLOCK }, (_, number) => number.toString(36).padStart(2, '0'));
const CACHED_BLOCKS = 64;

/** Generates a producer's message ids. They equal those of `messageId`, but joining two cached strings is much faster. */
export class MessageIdGenerator {
  readonly producerId: number;
  /** The part of each id that precedes the message's number. */
  readonly #prefix: string;
  readonly #blocks: number[] = Array(CACHED_BLOCKS).fill(0);
  readonly #beginnings: string[] = Array(CACHED_BLOCKS).fill('');

  constructor(producerId = Number(randomBytes(8).readBigUInt64LE() >> 11n)) {
    this.producerId = producerId;
    this.#prefix = messageId(producerId, 0).slice(0, -1);
  }

  of(number: number): string {
    if (number < BLOCK) return this.#prefix + number.toString(36);
    const block = Math.floor(number / BLOCK);
    const slot = block % CACHED_BLOCKS;
    if (this.#blocks[slot] !== block) {
      this.#blocks[slot] = block;
      this.#beginnings[slot] = this.#prefix + block.toString(36);
    }
    return (this.#beginnings[slot] as string) + ENDINGS[number - block * BLOCK];
  }
}
