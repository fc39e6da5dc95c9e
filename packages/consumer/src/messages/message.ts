import { inspect } from 'node:util';
import { TRANSACTIONAL_OFFSETS, type TransactionalOffsets } from '@metaq/common/client';
import { MetaqError, messageOf, type Partition } from '@metaq/common/protocol';
import {
  type Batch,
  BufferView,
  BYTES_VALUE,
  decodeValue,
  type Encoding,
  JSON_VALUE,
  messageId,
  PACKED_VALUE,
  readCreatedAt,
  readOffsetDelta,
  readRecordHeaderList,
  readRecordHeaders,
  readRecordId,
  readRecordKey,
  readRecordKeyBytes,
  readRecordTag,
  readRecordValue,
  readValueKind,
  STRING_VALUE,
  valuePosition,
  varintAt,
  varintEnd,
} from '@metaq/common/records';
import { describePartition, type TopicPartition } from '../topic-partition.ts';

export interface Message<T = unknown> {
  /** The sender's own id, or else one that the producer made. A message that is sent again keeps its id. */
  id: string;
  topic: string;
  partition: Partition;
  offset: number;
  /** When the broker appended it, in epoch milliseconds. */
  timestamp: number;
  /** When its sender created it, in epoch milliseconds. */
  createdAt: number;
  /** The key as text. Bytes that are not UTF-8 become U+FFFD. */
  key?: string;
  keyBytes?: Buffer;
  tag?: string;
  /** The last value of each header, as text. A header with no value is the empty string. */
  headers: Record<string, string>;
  /** Every header in its order, with its exact value. */
  headerList: [name: string, value: Buffer | null][];
  /** Whether the message has no value, which says that its key is deleted. Its `value` is then `null`. */
  isTombstone: boolean;
  /** The value as it was sent. Reading it throws if it cannot be decoded. */
  value: T;
  /** The value as it is stored. It shares memory with the messages around it, so copy it to keep it for long. */
  bytes: Buffer;
}

/** What the messages of one partition have in common. */
export interface PartitionContext extends TopicPartition {
  transactional?: TransactionalOffsets;
  /** With `'json'`, values that are stored as bytes or as a string are parsed. */
  encoding?: Encoding | undefined;
}

/** What the messages of one batch have in common. */
export interface BatchContext extends PartitionContext {
  batch: Pick<Batch, 'idOrigin' | 'numberAt' | 'appendTimeMs' | 'baseTimestampMs' | 'extensions'>;
  records: Buffer;
  /** The memory of `records` and their position in it. Reading these from a Buffer costs more than making a view does. */
  memory: ArrayBufferLike;
  recordsPosition: number;
}

export function batchContextOf(source: PartitionContext, batch: Batch): BatchContext {
  return batchContextOver(source, batch, batch.records);
}

/** Returns a batch's context with other records than the batch's own, such as a copy of one of them. */
export function batchContextOver(
  { topic, partition, transactional, encoding }: PartitionContext,
  batch: BatchContext['batch'],
  records: Buffer,
): BatchContext {
  return {
    topic,
    partition,
    transactional,
    encoding,
    batch,
    records,
    memory: records.buffer,
    recordsPosition: records.byteOffset,
  };
}

const FIELDS = [
  'id',
  'topic',
  'partition',
  'offset',
  'timestamp',
  'createdAt',
  'key',
  'keyBytes',
  'tag',
  'headers',
  'headerList',
  'isTombstone',
  'value',
  'bytes',
];
const OPTIONAL_FIELDS = ['key', 'keyBytes', 'tag'];
const UNREAD = Symbol('unread');
const RECORD = Symbol('record');

export interface RecordLocation {
  origin: BatchContext;
  position: number;
}

/** A message that is a view of one record in a batch. Each field is decoded when it is read. */
class RecordView implements Message {
  readonly #origin: BatchContext;
  readonly #position: number;
  readonly #offset: number;
  #value: unknown = UNREAD;
  #headers: Record<string, string> | undefined;

  constructor(origin: BatchContext, position: number, offset: number) {
    this.#origin = origin;
    this.#position = position;
    this.#offset = offset;
  }

  get id(): string {
    const { batch, records } = this.#origin;
    return (
      readRecordId(records, this.#position) ??
      messageId(batch.idOrigin, batch.numberAt(readOffsetDelta(records, this.#position)))
    );
  }
  get topic(): string {
    return this.#origin.topic;
  }
  get partition(): Partition {
    return this.#origin.partition;
  }
  get offset(): number {
    return this.#offset;
  }
  get timestamp(): number {
    return this.#origin.batch.appendTimeMs;
  }
  get createdAt(): number {
    return readCreatedAt(this.#origin.batch, this.#origin.records, this.#position);
  }
  get key(): string | undefined {
    return readRecordKey(this.#origin.records, this.#position);
  }
  get keyBytes(): Buffer | undefined {
    return readRecordKeyBytes(this.#origin.records, this.#position);
  }
  get tag(): string | undefined {
    return readRecordTag(this.#origin.records, this.#position);
  }
  get headers(): Record<string, string> {
    this.#headers ??= readRecordHeaders(this.#origin.records, this.#position);
    return this.#headers;
  }
  get headerList(): Message['headerList'] {
    return readRecordHeaderList(this.#origin.records, this.#position);
  }
  get isTombstone(): boolean {
    const { records } = this.#origin;
    return varintAt(records, valuePosition(records, this.#position)) < 0;
  }
  get value(): unknown {
    if (this.#value === UNREAD) this.#value = this.#decode();
    return this.#value;
  }
  get bytes(): Buffer {
    return this.#storedValue() ?? Buffer.alloc(0);
  }

  get [TRANSACTIONAL_OFFSETS](): TransactionalOffsets | undefined {
    return this.#origin.transactional;
  }

  get [RECORD](): RecordLocation {
    return { origin: this.#origin, position: this.#position };
  }

  /** Node calls this on the proxy. Logging a message that cannot be decoded must not throw as well. */
  [inspect.custom](): object {
    const entries = Object.keys(this).map((field) => {
      try {
        return [field, this[field as keyof Message]];
      } catch (error) {
        return [field, { [inspect.custom]: () => `[${messageOf(error)}]` }];
      }
    });
    return Object.fromEntries(entries);
  }

  /** Returns the value's bytes, or null for a tombstone. */
  #storedValue(): Buffer | null {
    const { records, memory, recordsPosition } = this.#origin;
    const at = valuePosition(records, this.#position);
    const length = varintAt(records, at);
    return length < 0 ? null : new BufferView(memory, recordsPosition + varintEnd(records, at), length);
  }

  #decode(): unknown {
    const kind = kindToDecode(this.#origin, this.#position);
    if (kind === BYTES_VALUE) return this.#storedValue();
    try {
      if (kind === STRING_VALUE) return readRecordValue(this.#origin.records, this.#position);
      const bytes = this.#storedValue();
      return bytes && decodeValue(kind, bytes);
    } catch (cause) {
      const location = `offset ${this.offset} of ${describePartition(this)}`;
      const detail = kind === JSON_VALUE ? ` ${messageOf(cause)}` : '';
      throw new MetaqError('INVALID_VALUE', `The value at ${location} cannot be decoded.${detail}`, {
        cause,
      });
    }
  }
}

/**
 * Shows a view's getters as its own properties, so that spreading and JSON.stringify see them.
 * Defining them on each message would cost many times as much.
 */
const AS_PLAIN_DATA: ProxyHandler<RecordView> = {
  // V8 loads a property faster by a fixed name, so the fields that handlers read most have their own lines.
  get(view, field) {
    if (field === 'value') return view.value;
    if (field === 'key') return view.key;
    return field === 'headers' ? view.headers : view[field as keyof RecordView];
  },
  set: (view, field, value) =>
    Reflect.defineProperty(view, field, { value, writable: true, enumerable: true, configurable: true }),
  ownKeys: (view) => [
    ...new Set([...FIELDS.filter((field) => hasField(view, field)), ...Reflect.ownKeys(view)]),
  ],
  getOwnPropertyDescriptor: (view, field) =>
    Reflect.getOwnPropertyDescriptor(view, field) ??
    (hasField(view, field)
      ? { get: () => view[field as keyof Message], enumerable: true, configurable: true }
      : undefined),
  // Object.freeze needs real properties.
  preventExtensions: (view) => {
    for (const field of FIELDS.filter((name) => hasField(view, name))) {
      AS_PLAIN_DATA.set?.(view, field, view[field as keyof Message], view);
    }
    return Reflect.preventExtensions(view);
  },
};

function hasField(view: RecordView, field: string | symbol): boolean {
  if (OPTIONAL_FIELDS.includes(field as string)) return view[field as keyof Message] !== undefined;
  return FIELDS.includes(field as string);
}

function kindToDecode({ records, encoding }: BatchContext, position: number): number {
  const kind = readValueKind(records, position);
  return encoding === 'json' && kind !== PACKED_VALUE ? JSON_VALUE : kind;
}

export function isReadAsJson(message: Message): boolean {
  const { origin, position } = recordOf(message);
  return kindToDecode(origin, position) === JSON_VALUE;
}

/** Returns the message as a subscription with this encoding would get it. */
export function withEncoding(message: Message, encoding: Encoding | undefined): Message {
  const { origin, position } = recordOf(message);
  return origin.encoding === encoding
    ? message
    : messageAt({ ...origin, encoding }, position, message.offset);
}

/** Returns the location of the record behind a message that `messageAt` made. */
export function recordOf(message: Message): RecordLocation {
  return (message as RecordView)[RECORD];
}

export function messageAt(origin: BatchContext, position: number, offset: number): Message {
  return new Proxy(new RecordView(origin, position, offset), AS_PLAIN_DATA);
}
