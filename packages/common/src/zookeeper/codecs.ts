import {
  type FieldShapes,
  isCount,
  isPlainObject,
  MetaqError,
  type ObjectOf,
  quote,
  wrongFieldOf,
} from '../protocol/index.ts';
import * as nodes from './nodes.ts';

/** Converts a node's value to text and back. `decode` uses `path` only in its `BAD_REGISTRY` error. */
export interface ZNodeCodec<T> {
  encode(value: T): string;
  decode(data: string, path: string): T;
}

/** Decoding keeps unknown fields, so that an update by this version does not drop what a later version wrote. */
export const codecs = {
  cluster: objectCodec(
    `a cluster's id (this metaq reads only version ${nodes.REGISTRY_VERSION})`,
    nodes.CLUSTER,
  ),
  broker: objectCodec("a broker's address", nodes.BROKER),
  replicaSet: objectCodec("a replica set's state", nodes.REPLICA_SET),
  counter: objectCodec("a replica's counter", nodes.COUNTER),
  topic: objectCodec("a topic's partitions", nodes.TOPIC),
  drain: objectCodec("a drain's progress", nodes.DRAIN),
  member: objectCodec("a consumer's topics", nodes.MEMBER),
  coordinator: objectCodec("the group coordinator's address", nodes.COORDINATOR),
  generation: objectCodec("a Kafka group's generation", nodes.GENERATION),
  kafkaMembers: objectCodec("a Kafka group's members", nodes.KAFKA_MEMBERS),
  start: objectCodec("a group's starting point", nodes.START),
  storedOffset: objectCodec('the topic of a stored offset', nodes.STORED_OFFSET),
  producerIds: objectCodec("the ids reserved for Kafka's producers", nodes.PRODUCER_IDS),
  transaction: objectCodec('a transaction', nodes.TRANSACTION),
  attempts: objectCodec("an owner's attempts", nodes.ATTEMPTS),
  retries: objectCodec("a member's report", nodes.RETRIES),
  redrive: objectCodec('ranges of dead letters', nodes.REDRIVE),
  redriven: jsonCodec<nodes.RedrivenNode>('offsets in ranges of dead letters', (node) =>
    Object.keys(node).find((key) => !isCount(node[key])),
  ),
  partitionCount: numberCodec('a number of partitions'),
  offset: numberCodec('an offset'),
} as const;

function objectCodec<Fields extends FieldShapes>(what: string, fields: Fields): ZNodeCodec<ObjectOf<Fields>> {
  return jsonCodec(what, (node) => wrongFieldOf(fields, node));
}

function jsonCodec<T>(
  what: string,
  findWrongField: (node: Record<string, unknown>) => string | undefined,
): ZNodeCodec<T> {
  return {
    encode: (value) => JSON.stringify(value),
    decode(data, path) {
      let node: unknown;
      try {
        node = JSON.parse(data);
      } catch {
        throw badNode(path, what, data, 'it is not JSON');
      }
      if (!isPlainObject(node)) throw badNode(path, what, data, 'it is not an object');
      const field = findWrongField(node);
      if (field === undefined) return node as T;
      throw badNode(path, what, data, `${quote(field.slice(0, 100))} is missing or wrong`);
    },
  };
}

function numberCodec(what: string): ZNodeCodec<number> {
  return {
    encode: String,
    decode(data, path) {
      if (/^\d+$/.test(data.trim()) && Number.isSafeInteger(Number(data))) return Number(data);
      throw badNode(path, what, data, 'it is not a whole number');
    },
  };
}

function badNode(path: string, what: string, data: string, fault: string): MetaqError {
  return new MetaqError(
    'BAD_REGISTRY',
    `The ZooKeeper node ${quote(path)} should hold ${what}, but holds ${quote(data.slice(0, 100))} (${fault}). ` +
      'If a newer metaq wrote it, upgrade this one. If another system did, give metaq a root of its own.',
  );
}
