/** Encodes the messages between replicas as frames. The batches go in the body, and everything else in the header. */
import {
  among,
  type FieldShapes,
  having,
  isCount,
  isFlag,
  isNumber,
  isPartitionNumbering,
  isText,
  listOf,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  optional,
  refined,
  tableOf,
} from '@metaq/common/protocol';
import { type Batch, decodeBatches } from '@metaq/common/records';
import { type Chunk, messageSchemas, perLog, type ReplicaMessage } from './core/messages.ts';

const retention = {
  action: among('delete', 'archive'),
  ageMs: isNumber,
  compress: optional(isFlag),
  retentionBytes: optional(isCount),
};
const overrides = { revision: isCount, isEverywhere: isFlag, values: tableOf(isText, isText) };
const topic = {
  name: isText,
  id: isCount,
  storedId: isCount,
  partitions: refined(isCount, (count) => count <= MAX_PARTITIONS_PER_BROKER),
  retention: optional(having(retention, 'drop')),
  overrides: optional(having(overrides, 'drop')),
  numbering: optional(isPartitionNumbering),
  deletedBefore: optional(listOf(isCount)),
};
const catalog = listOf(having(topic, 'drop'));
const { report, prepare, append, batches } = messageSchemas;
/** Gives the shape of a header by its type. In place of the chunks, it has the bytes that each log takes in the body. */
const headerShapes = new Map(
  Object.entries<FieldShapes>({
    ...messageSchemas,
    report: { ...report, catalog },
    prepare: { ...prepare, catalog },
    append: { ...append, chunks: perLog },
    batches: { ...batches, chunks: perLog },
  }).map(([type, fields]) => [type, having({ type: isText, ...fields }, 'drop')]),
);

type HeaderOf<Message> = Message extends { chunks: Chunk[] }
  ? Omit<Message, 'chunks'> & { chunks: [key: string, bytes: number][] }
  : Message;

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
  const data = fields as HeaderOf<ReplicaMessage>;
  if (!headerShapes.get(data?.type)?.(data))
    throw new MetaqError('BAD_FRAME', 'A message from another replica is malformed.');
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
