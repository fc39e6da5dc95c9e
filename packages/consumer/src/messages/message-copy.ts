import type { TransactionalOffsets } from '@metaq/common/client';
import { recordEnd } from '@metaq/common/records';
import { type Message, messageAt, type Origin, originOver, recordOf } from './message.ts';

/** What a kept message and its place in line cost beside the record. */
const OVERHEAD_BYTES = 512;

/** A message that may have to wait, or be tried again. It keeps no reply alive, and no handler can alter it. */
export class KeptMessage {
  readonly offset: number;
  /** Where it was read: at `offset`, unless that was from its dead letter. */
  readonly storedOffset: number;
  readonly key: string | undefined;
  readonly #origin: Origin;
  /** A character for each byte: a small buffer would hold on to the whole pool that it was cut from. */
  readonly #record: string;

  constructor(message: Message, storedOffset: number = message.offset) {
    const { origin, position } = recordOf(message);
    this.offset = message.offset;
    this.storedOffset = storedOffset;
    this.key = message.key;
    this.#record = origin.records.toString('latin1', position, recordEnd(origin.records, position));
    this.#origin = detached(origin);
  }

  get bytes(): number {
    return this.#record.length + OVERHEAD_BYTES;
  }

  /** A copy of its own for each caller. */
  open(keeper?: TransactionalOffsets): Message {
    const origin = withRecords(this.#origin, Buffer.from(this.#record, 'latin1'));
    origin.keeper = keeper;
    return messageAt(origin, 0, this.offset);
  }
}

const NO_RECORDS = Buffer.alloc(0);
const detachedOrigins = new WeakMap<Origin, Origin>();

/** The origin without the memory of its batch. */
function detached(origin: Origin): Origin {
  const known = detachedOrigins.get(origin);
  if (known) return known;
  const { producerId, firstNumber, appendTimeMs, extensions } = origin.batch;
  const made = withRecords(
    { ...origin, batch: { producerId, firstNumber, appendTimeMs, extensions } },
    NO_RECORDS,
  );
  detachedOrigins.set(origin, made);
  return made;
}

export function withRecords(origin: Origin, records: Buffer): Origin {
  return originOver(origin, origin.batch, records);
}
