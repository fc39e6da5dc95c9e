/** Sound batches of every kind that a producer sends, and unsound ones made from them. */
import { crc32 } from 'node:zlib';
import { packPlain } from '@metaq/common/protocol';
import {
  type BatchFields,
  compressorOf,
  DelayedRecordDraft,
  encodeBatchHeader,
  MIN_BATCH_BYTES,
  RecordDraft,
} from '@metaq/common/records';
import type { Random } from '../support/random.ts';
import { bytesOf, mutateBytes, mutateValue } from './mutate.ts';

export type Kind = 'plain' | 'lz4' | 'gzip' | 'delayed' | 'transaction';
export const KINDS: Kind[] = ['plain', 'lz4', 'gzip', 'delayed', 'transaction'];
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
  const records = values.map((value, number) => {
    const fields = random.pick([
      {},
      { key: 'k' },
      { tag: 'a', id: 'own' },
      { key: 'é', headers: { h: 'v' } },
    ]);
    const draft =
      kind === 'delayed'
        ? new DelayedRecordDraft(dueMs, value, fields, Infinity)
        : new RecordDraft(value, fields);
    const record = Buffer.alloc(draft.bytes);
    draft.write(record, 0, number);
    return record;
  });
  const plain = at('records', Buffer.concat(records));
  const codec = kind === 'lz4' || kind === 'gzip' ? kind : 'none';
  const body = at('packed records', codec === 'none' ? plain : compressorOf(codec).pack(plain));
  const extensions = {
    tags: ['a'],
    ...(random.chance(0.2) && { generation: 1, via: ['elsewhere'] }),
    ...(codec !== 'none' && { unpacked: plain.length }),
    ...(kind === 'delayed' && { delayed: true }),
    ...(kind === 'transaction' && { transaction: [`${producerId}`, 0, 0] }),
  };
  const fields: BatchFields = {
    ...{ codec, producerId, recordCount: values.length, firstNumber: 0, sequence: 0, lowestAwaited: 0 },
    kind: kind === 'delayed' || kind === 'transaction' ? 'staging' : 'data',
  };
  const fixed = encodeBatchHeader(fields, body);
  const packed = mutated === 'extensions' ? mutatePacked(random, extensions) : packPlain(extensions);
  fixed.writeUInt16LE(MIN_BATCH_BYTES + packed.length, 32);
  const content = at('bytes', Buffer.concat([fixed.subarray(CONTENT_START), packed, body]));
  const batch = Buffer.concat([fixed.subarray(0, CONTENT_START), content]);
  batch.writeUInt32LE(batch.length, 4);
  batch.writeUInt32LE(crc32(content), CONTENT_START - 4);
  return batch;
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
