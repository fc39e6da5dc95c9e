/** Encodes the messages between replicas as frames. The batches go in the body, and everything else in the header. */
import { MAX_PARTITIONS_PER_BROKER, MetaqError } from '@metaq/common/protocol';
import { type Batch, decodeBatches } from '@metaq/common/records';
import { z } from 'zod';
import { type Chunk, count, messageSchemas, perLog, type ReplicaMessage } from './core/messages.ts';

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
const { report, prepare, append, batches, ...others } = messageSchemas;
/** In place of the chunks, a header gives the number of bytes that each log has in the body. */
const header = z.discriminatedUnion('type', [
  report.extend({ catalog }),
  prepare.extend({ catalog }),
  append.extend({ chunks: perLog }),
  batches.extend({ chunks: perLog }),
  ...Object.values(others),
]);

export function encodeMessage(message: ReplicaMessage): {
  fields: unknown;
  body: Buffer[];
  release?: () => void;
} {
  if (!('chunks' in message)) return { fields: message, body: [] };
  const body: Buffer[] = [];
  const chunks = message.chunks.map(({ key, batches }) => {
    const parts = joinAdjacent((batches as readonly Batch[]).map(({ bytes }) => bytes));
    body.push(...parts);
    return [key, parts.reduce((sum, part) => sum + part.length, 0)];
  });
  const release = (): void => {
    for (const chunk of message.chunks) chunk.release?.();
  };
  return { fields: { ...message, chunks }, body, release };
}

/** Throws `BAD_FRAME` if the message is malformed. The returned batches share their memory with `body`. */
export function decodeMessage(fields: unknown, body: Buffer): ReplicaMessage {
  const { data } = header.safeParse(fields);
  if (!data) throw new MetaqError('BAD_FRAME', 'A message from another replica is malformed.');
  if (!('chunks' in data)) return data;
  let position = 0;
  const chunks = data.chunks.map(([key, bytes]): Chunk => {
    position += bytes;
    const batches = decodeBatches(body.subarray(position - bytes, position));
    if (batches.every((batch, index) => index === 0 || batch.baseOffset === batches[index - 1]?.endOffset))
      return { key, batches };
    throw new MetaqError('BAD_FRAME', 'The batches from another replica do not have consecutive offsets.');
  });
  return { ...data, chunks };
}

/** Batches from one read are adjacent in memory, so they can be written to the socket as one buffer. */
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
