/** Sound batches of every kind that a producer sends, and unsound ones made from them. */
import { crc32 } from 'node:zlib';
import { packPlain } from '@metaq/common/protocol';
import { type BatchFields, encodeBatchHeader, fieldsOf, MIN_BATCH_BYTES } from '@metaq/common/records';
import { crc32c } from '@node-rs/crc32';
import { batchWith } from '../support/batches.ts';
import { PACKERS } from '../support/foreign-batches.ts';
import type { Random } from '../support/random.ts';
import { version1Batch } from '../support/version-1-batches.ts';
import { bytesOf, mutateBytes, mutateValue } from './mutate.ts';

const KAFKA_CODECS = {
  'kafka gzip': 'gzip',
  'kafka lz4': 'lz4',
  snappy: 'snappy',
  xerial: 'snappy',
  zstd: 'zstd',
} as const;
export const KINDS = [
  ...(['plain', 'lz4', 'gzip', 'delayed', 'transaction', 'version 1', 'version 1 delayed'] as const),
  ...(Object.keys(KAFKA_CODECS) as (keyof typeof KAFKA_CODECS)[]),
];
export type Kind = (typeof KINDS)[number];
export const LAYERS = ['records', 'packed records', 'extensions', 'bytes'] as const;

export const CONTENT_START = 30;

export interface Recipe {
  kind: Kind;
  /** Also the name of its transaction. */
  producerId: number;
  values?: unknown[];
  dueMs?: number;
  /** Where to change it. The checksum is made afterwards, so that the change gets past it. */
  mutated?: (typeof LAYERS)[number];
}

export function sampleBatch(random: Random, { kind, producerId, mutated, dueMs = 1000, ...rest }: Recipe) {
  const at = (layer: Recipe['mutated'], bytes: Buffer) =>
    layer === mutated ? mutateBytes(random, bytes) : bytes;
  const { values = Array.from({ length: random.int(1, 5) }, () => sampleValue(random)) } = rest;
  const isDelayed = kind.endsWith('delayed');
  const isFromKafka = kind in KAFKA_CODECS;
  const step = random.pick([1, 3, 300]);
  const messages = values.map((value, index) => {
    const fields = random.pick([
      {},
      { key: 'k' },
      { tag: 'a', id: 'own' },
      { key: 'é', headers: { h: 'v' } },
    ]);
    return { value, dueMs: isDelayed ? dueMs : undefined, number: index * step, ...fields };
  });
  const write = kind.startsWith('version 1') ? version1Batch : batchWith;
  const sound = write(messages, isDelayed ? { extensions: { delayed: true } } : {});
  const plain = at('records', sound.records);
  const codec = KAFKA_CODECS[kind] ?? (kind === 'lz4' || kind === 'gzip' ? kind : 'none');
  const [, pack] = PACKERS[kind] ?? PACKERS[codec];
  const body = at('packed records', pack(plain));
  const extensions = {
    tags: ['a'],
    ...(random.chance(0.2) && { generation: 1, via: ['elsewhere'] }),
    ...(codec !== 'none' && !isFromKafka && { unpacked: plain.length }),
    ...(isDelayed && { delayed: true }),
    ...(kind === 'transaction' && { transaction: [`${producerId}`, 0, 0] }),
  };
  const fields: BatchFields = {
    ...fieldsOf(sound),
    ...{ codec, producerId, isFromKafka, extensions: undefined, kafkaHeader: undefined },
    kind: isDelayed || kind === 'transaction' ? 'staging' : 'data',
  };
  const header = encodeBatchHeader(fields, body);
  const packed = mutated === 'extensions' ? mutatePacked(random, extensions) : packPlain(extensions);
  header.writeUInt16LE(MIN_BATCH_BYTES + packed.length, 32);
  const parts = [
    header.subarray(CONTENT_START, MIN_BATCH_BYTES),
    packed,
    header.subarray(MIN_BATCH_BYTES),
    body,
  ];
  const batch = Buffer.concat([header.subarray(0, CONTENT_START), at('bytes', Buffer.concat(parts))]);
  batch.writeUInt32LE(batch.length, 4);
  return withChecksums(batch);
}

/** Returns a copy of a batch whose checksums match whatever it holds, worked out from the format's description. */
export function withChecksums(batch: Buffer) {
  const copy = Buffer.from(batch);
  let end = copy.length;
  const tableAt = end >= MIN_BATCH_BYTES && copy[CONTENT_START] === 2 ? copy.readUInt16LE(32) : end;
  const kafkaAt = tableAt + 4 <= end ? tableAt + 4 + copy.readUInt32LE(tableAt) : end;
  if (kafkaAt + 61 <= end) {
    copy.writeUInt32BE(crc32c(copy.subarray(kafkaAt + 21)), kafkaAt + 17);
    end = kafkaAt + 61;
  }
  copy.writeUInt32LE(crc32(copy.subarray(CONTENT_START, end)), CONTENT_START - 4);
  return copy;
}

/** Msgpack that is changed as a structure, or as bytes. */
export function mutatePacked(random: Random, value: unknown) {
  return random.chance(0.75) ? packPlain(mutateValue(random, value)) : mutateBytes(random, packPlain(value));
}

/** A frame's header, changed mostly in its last part, which is the request or the reply. */
export function mutateHeader(random: Random, header: unknown[]) {
  if (random.chance(0.3)) return mutatePacked(random, header);
  return packPlain(header.with(-1, mutateValue(random, header.at(-1))));
}

export function frameOf(header: Buffer, body: Buffer = Buffer.alloc(0)) {
  const lengths = Buffer.alloc(8);
  lengths.writeUInt32LE(header.length, 0);
  lengths.writeUInt32LE(body.length, 4);
  return Buffer.concat([lengths, header, body]);
}

export function sampleValue(random: Random) {
  const nested = { id: 7, at: new Date(5), big: 2n ** 70n, items: [1.5, null, 'x'.repeat(2000)] };
  return random.pick([bytesOf(random, random.int(0, 20)), 'text '.repeat(random.int(0, 60)), nested]);
}
