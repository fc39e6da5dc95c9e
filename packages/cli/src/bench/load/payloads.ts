import { randomBytes, randomInt } from 'node:crypto';

/** A payload starts with its run's id and its sequence number, four bytes each. The rest is random. */
export const STAMP_BYTES = 8;

const NOISE_BYTES = 4 * 1024 * 1024;

/** Identifies the messages of one benchmark run, so that a reader can tell them from any others in the topic. */
export interface LoadRun {
  readonly id: number;
  readonly size: number;
}

export function newRun(size: number): LoadRun {
  return { id: randomInt(2 ** 30), size };
}

export function runIdOf(payload: Buffer): number {
  return payload.readUInt32LE(0);
}

export function sequenceOf(payload: Buffer): number {
  return payload.readUInt32LE(4);
}

/** Makes a run's incompressible payloads, and numbers them. */
export class BenchPayloads {
  readonly run: LoadRun;
  /** The next sequence number, which is also how many messages a reader should find. */
  stamped: number;
  readonly #noise: Buffer;
  #position = 0;

  constructor(run: LoadRun, firstSequence = 0) {
    this.run = run;
    this.#noise = randomBytes(NOISE_BYTES + run.size);
    this.stamped = firstSequence;
  }

  /** Allocates payloads that have no sequence number yet. */
  blanks(count: number): Buffer[] {
    return Array.from({ length: count }, () => {
      const payload = Buffer.from(this.#noise.subarray(this.#position, this.#position + this.run.size));
      this.#position = (this.#position + this.run.size) % NOISE_BYTES;
      payload.writeUInt32LE(this.run.id, 0);
      return payload;
    });
  }

  /** Writes the next sequence number into each payload, in place. */
  stamp(payloads: Buffer[]): Buffer[] {
    for (const payload of payloads) payload.writeUInt32LE(this.stamped++, 4);
    return payloads;
  }
}
