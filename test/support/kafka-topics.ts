import { Metadata } from '../../packages/broker/src/protocols/kafka/apis/metadata.ts';
import { CreateTopics } from '../../packages/broker/src/protocols/kafka/apis/topics.ts';
import { KAFKA_ERRORS } from '../../packages/broker/src/protocols/kafka/errors.ts';

export const errorNameOf = ({ errorCode }) =>
  Object.keys(KAFKA_ERRORS).find((name) => KAFKA_ERRORS[name] === errorCode);

export const configsOf = (configs) => Object.entries(configs).map(([name, value]) => ({ name, value }));

/** Sends CreateTopics for one topic, and returns that topic's result. */
export async function createKafkaTopic(client, name, { configs = {}, validateOnly = false, ...fields } = {}) {
  const topic = { name, partitionCount: -1, replicationFactor: -1, assignments: [], ...fields };
  const request = { topics: [{ ...topic, configs: configsOf(configs) }], timeoutMs: 30_000, validateOnly };
  return (await client.request(CreateTopics, request)).topics[0];
}

export async function topicMetadata(client, name, allowAutoTopicCreation = false) {
  return (await client.request(Metadata, { topics: [{ name }], allowAutoTopicCreation })).topics[0];
}

/** Lists the node that leads each of a topic's partitions. */
export async function leadersOf(client, name) {
  return (await topicMetadata(client, name)).partitions.map(({ leaderId }) => leaderId);
}
