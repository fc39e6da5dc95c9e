/** Replicas' messages as frames: the batches go in the body, and the header says how many bytes each log has there. */
import { MAX_PARTITIONS_PER_BROKER, MetaqError } from '@metaq/common/protocol';
import { type Batch, decodeBatches } from '@metaq/common/records';
import { z } from 'zod';
import type { Message } from './core/messages.ts';
import type { Chunk } from './core/world.ts';

const count = z.int().nonnegative();
const places = z.array(z.tuple([z.string(), count]));
const pairs = z.array(z.tuple([count, count]));
const logs = z.array(
  z.object({
    key: z.string(),
    endOffset: count,
    highWatermark: count.optional(),
    epochs: pairs,
    holes: pairs,
  }),
);
const retention = z.object({
  action: z.enum(['delete', 'archive']),
  ageMs: z.number(),
  compress: z.boolean().optional(),
  retentionBytes: count.optional(),
});
const catalog = z.array(
  z.object({
    name: z.string(),
    id: count,
    storedId: count,
    partitions: count.max(MAX_PARTITIONS_PER_BROKER),
    retention: retention.optional(),
    overrides: z
      .object({ revision: count, isEverywhere: z.boolean(), values: z.record(z.string(), z.string()) })
      .optional(),
  }),
);
const link = { epoch: count, link: count };
const fitness = { isFull: z.boolean().optional(), isSoughtByClients: z.boolean().optional() };
const streamed = { ticket: z.string(), number: count };

const schema = z.discriminatedUnion('type', [
  z.object({ type: z.literal('probe'), ...link }),
  z.object({
    type: z.literal('report'),
    ...link,
    ...fitness,
    ticket: z.string(),
    catalog,
    logs,
    isWhole: z.boolean(),
  }),
  z.object({
    type: z.literal('prepare'),
    ...streamed,
    catalog,
    cuts: places,
    acceptedLosses: z.array(z.string()).optional(),
  }),
  z.object({
    type: z.literal('append'),
    ...streamed,
    chunks: places,
    isAll: z.boolean(),
    highWatermarks: places.optional(),
  }),
  z.object({ type: z.literal('ack'), ...streamed, ...fitness }),
  z.object({ type: z.literal('reset'), ticket: z.string() }),
  z.object({ type: z.literal('read'), id: z.string(), wanted: places }),
  z.object({ type: z.literal('batches'), id: z.string(), chunks: places, logs }),
  z.object({ type: z.literal('stale'), epoch: count }),
  z.object({ type: z.literal('leaving') }),
  z.object({ type: z.literal('orphaned'), epoch: count }),
]);

export function encodeMessage(message: Message): { fields: unknown; body: Buffer[]; release?: () => void } {
  if (!('chunks' in message)) return { fields: message, body: [] };
  const body: Buffer[] = [];
  const chunks = message.chunks.map(({ key, entries }) => {
    const parts = joinAdjacent((entries as readonly Batch[]).map(({ bytes }) => bytes));
    body.push(...parts);
    return [key, parts.reduce((sum, part) => sum + part.length, 0)];
  });
  const release = (): void => {
    for (const chunk of message.chunks) chunk.release?.();
  };
  return { fields: { ...message, chunks }, body, release };
}

/** The batches share memory with `body`. */
export function decodeMessage(fields: unknown, body: Buffer): Message {
  const { data } = schema.safeParse(fields);
  if (!data) throw new MetaqError('BAD_FRAME', "A replica's message is malformed.");
  if (!('chunks' in data)) return data;
  let position = 0;
  const chunks = data.chunks.map(([key, bytes]): Chunk => {
    position += bytes;
    const entries = decodeBatches(body.subarray(position - bytes, position));
    if (entries.every((batch, index) => index === 0 || batch.baseOffset === entries[index - 1]?.endOffset))
      return { key, entries };
    throw new MetaqError('BAD_FRAME', "A replica's batches do not follow each other.");
  });
  return { ...data, chunks };
}

/** Batches that were read together lie side by side, and go to the socket as one. */
function joinAdjacent(parts: Buffer[]): Buffer[] {
  const [first] = parts;
  if (!first) return parts;
  let end = first.byteOffset;
  for (const part of parts) {
    if (part.buffer !== first.buffer || part.byteOffset !== end) return parts;
    end += part.length;
  }
  return [Buffer.from(first.buffer, first.byteOffset, end - first.byteOffset)];
}
