import type { Connection } from '@metaq/common/client';
import { type BatchExtensions, MetaqError, type RecordDraft } from '@metaq/common/protocol';
import { readResult } from '../batching/broker-sender.ts';
import { Packing } from '../batching/packing.ts';
import type { Context } from '../context.ts';
import type { SendOptions, StagedResult } from '../message.ts';
import type { Destination } from '../routing/topic-router.ts';
import type { Deadline } from '../settling/deadlines.ts';

/** A message of a transaction, until it is staged. */
export interface Unstaged {
  topic: string;
  draft: RecordDraft;
  options: SendOptions | undefined;
  number: number;
  deadline: Deadline;
  promise: Promise<StagedResult>;
  resolve(result: StagedResult | Promise<never>): void;
}

/** The messages of one wave that share a destination. */
export interface Part {
  number: number;
  destination: Destination;
  messages: Unstaged[];
  bytes: number;
  /** Why it was not staged, once the wave has ended. */
  failure?: MetaqError;
}

/** Sends each broker its parts in one request, and notes their failures. It never rejects. */
export async function sendWave(
  context: Context,
  parts: readonly Part[],
  labelOf: (part: Part) => BatchExtensions['transaction'],
): Promise<void> {
  const brokerIds = new Set(parts.map(({ destination }) => destination.brokerId));
  await Promise.all(
    Array.from(brokerIds, async (brokerId) => {
      const own = parts.filter(({ destination }) => destination.brokerId === brokerId);
      const buffer = context.buffers.take(own.reduce((sum, { bytes }) => sum + bytes, 0));
      let position = 0;
      const body = own.flatMap((part) => {
        position += part.bytes;
        return encode(context, part, buffer.subarray(position - part.bytes, position), labelOf(part));
      });
      try {
        const connection = connectionTo(context, brokerId);
        const partitions = own.map(({ destination }) => destination.ref);
        const { reply } = await connection.request('produce', { partitions }, body);
        for (const [index, part] of own.entries()) {
          const result = readResult(reply?.results?.[index]);
          if (typeof result !== 'number') part.failure = result;
        }
      } catch (error) {
        for (const part of own) part.failure = error as MetaqError;
      }
      context.buffers.give(buffer);
    }),
  );
}

function connectionTo({ cluster }: Context, brokerId: number): Connection {
  const link = cluster.link(brokerId);
  if (link.status === 'up') return link.connection;
  if (link.status === 'down') throw link.reason;
  throw new MetaqError('BROKER_UNAVAILABLE', `Broker ${brokerId} has not answered.`, {
    outcome: 'not-written',
  });
}

/** A part has no sequence. One that may or may not have arrived is withdrawn, and its messages sent in another. */
function encode(
  { ids, settings }: Context,
  { messages, destination: { generation } }: Part,
  records: Buffer,
  transaction: BatchExtensions['transaction'],
): [header: Buffer, records: Buffer] {
  const firstNumber = (messages[0] as Unstaged).number;
  const extensions: BatchExtensions =
    generation === undefined ? { transaction } : { transaction, generation };
  let position = 0;
  for (const { draft, number } of messages) {
    draft.write(records, position, number - firstNumber);
    position += draft.bytes;
    if (draft.tag !== undefined) extensions.tags = true;
  }
  const { producerId } = ids;
  const fields = { recordCount: messages.length, producerId, firstNumber, sequence: 0, lowestAwaited: 0 };
  return new Packing(settings.compression, records).encode({ ...fields, kind: 'staging', extensions });
}
