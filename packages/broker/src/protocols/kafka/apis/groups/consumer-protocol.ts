/**
 * What the members of a group of type `consumer` put in their subscriptions and assignments. The coordinator passes
 * these on unread. They are decoded here only so that our own tools can show topics and owners, and encoded so that
 * Kafka's tools can show native members. Each later version of the two formats only adds fields at the end.
 */
import { MetaqError } from '@metaq/common/protocol';
import type { ClusterView } from '../../../../cluster/cluster-view.ts';
import type { Assignment } from '../../../../groups/classic-group.ts';
import { type Codec, compileTable } from '../../codec/compile.ts';
import { arrayOf, bytes, type Decoded, int16, int32, Reader, string, type Table } from '../../codec/index.ts';
import { Writer } from '../../codec/writer.ts';

type Partitions = Assignment['partitions'];

const SUBSCRIPTION = formatOf({ topics: arrayOf(string) });
const ASSIGNMENT = formatOf({ topics: arrayOf({ name: string, partitions: arrayOf(int32) }) });

/** Returns the topics in order, or nothing if the bytes are no subscription. */
export function topicsIn(subscription: Buffer): string[] | undefined {
  const topics = SUBSCRIPTION.decode(subscription)?.topics;
  return topics && [...new Set(topics)].sort();
}

export function partitionsIn(assignment: Buffer, cluster: ClusterView): Partitions {
  return (ASSIGNMENT.decode(assignment)?.topics ?? []).map(({ name, partitions }) => {
    const all = cluster.topic(name)?.partitions;
    return [name, partitions.flatMap((number) => all?.[number]?.partition ?? [])];
  });
}

export function encodeSubscription(topics: string[]): Buffer {
  return SUBSCRIPTION.encode({ topics });
}

export function encodeAssignment(partitions: Partitions, cluster: ClusterView): Buffer {
  const topics = partitions.map(([name, some]) => {
    const topic = cluster.topic(name);
    return { name, partitions: some.flatMap((partition) => topic?.numberOf(partition) ?? []) };
  });
  return ASSIGNMENT.encode({ topics: topics.filter(({ partitions }) => partitions.length > 0) });
}

/** Both formats have a version before their fields, and the assignor's own data after them. */
function formatOf<T extends Table>(
  fields: T,
): { decode(data: Buffer): Decoded<T> | undefined; encode(value: Decoded<T>): Buffer } {
  const table = { version: int16, ...fields, userData: bytes.nullable().default(null) };
  const codec: Codec = compileTable(table, { number: 0, isFlexible: false });
  return {
    decode(data) {
      try {
        return codec.read(new Reader(data)) as Decoded<T>;
      } catch (error) {
        if (!(error instanceof MetaqError)) throw error;
        return undefined;
      }
    },
    encode(value) {
      const writer = new Writer();
      codec.write(writer, { version: 0, ...value });
      return Buffer.concat(writer.finish());
    },
  };
}
