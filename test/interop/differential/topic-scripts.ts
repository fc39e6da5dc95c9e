import type { Conversation } from './conversation.ts';
import { UNKNOWN_ID } from './data-scripts.ts';

const timeoutMs = 30_000;
const [TOPIC, BROKER] = [2, 4];
const INVALID_NAMES = ['', '.', '..', 'a/b', 'x'.repeat(250)];

/** Leaves out the topics of the conversations that run at the same time. */
const ownTopics = (talk, topics) => topics.filter(({ name }) => name.startsWith(talk.name));

function alterConfigs(toConfig) {
  return async (talk: Conversation) => {
    const topic = await talk.topic();
    const alter = (when, configs, resource = {}, validateOnly = false) => {
      const resources = [
        { resourceType: TOPIC, resourceName: topic.name, configs: configs.map(toConfig), ...resource },
      ];
      return talk.compare(when, { resources, validateOnly });
    };
    const retention = { name: 'retention.ms', value: `${talk.random.int(1, 100) * 3_600_000}` };
    await alter('a valid change', [retention]);
    await alter('validateOnly', [retention], {}, true);
    await alter('no configs', []);
    await alter('a repeated config', [retention, retention]);
    await alter('an unknown config', [{ name: 'no.such.config', value: '1' }]);
    await alter('an invalid value', [{ ...retention, value: talk.random.pick(['soon', '', '-2']) }]);
    await alter('a null value', [{ ...retention, value: null }]);
    await alter('a config that metaq cannot honour', [
      { name: 'unclean.leader.election.enable', value: 'true' },
    ]);
    await alter('an unknown operation', [{ ...retention, configOperation: 9 }]);
    await alter('an unknown topic', [retention], { resourceName: `${talk.name}unknown` });
    await alter('an unknown resource type', [retention], { resourceType: 99 });
    const threads = [{ name: 'num.io.threads', value: '8' }];
    await alter('a broker', threads, { resourceType: BROKER, resourceName: '0' }, true);
  };
}

export const TOPIC_SCRIPTS: Record<string, (talk: Conversation) => Promise<unknown>> = {
  async Metadata(talk) {
    const { name, topicId } = await talk.topic();
    const describe = (when, topics, request = {}) =>
      talk.compare(when, { topics, allowAutoTopicCreation: false, ...request });
    const own = (reply) => ({ ...reply, topics: ownTopics(talk, reply.topics) });
    await describe('a topic', [{ name }]);
    await describe('a repeated topic', [{ name }, { name }]);
    await talk.compare('all topics', { topics: null }, own);
    await talk.compare('no topics', { topics: [] }, own);
    await describe('an invalid name', [{ name: talk.random.pick(INVALID_NAMES) }]);
    await describe('first use of a topic', [{ name: `${talk.name}new` }], { allowAutoTopicCreation: true });
    await describe('authorized operations', [{ name }], {
      includeClusterAuthorizedOperations: true,
      includeTopicAuthorizedOperations: true,
    });
    if (talk.version >= 4) await describe('an unknown topic', [{ name: `${talk.name}unknown` }]);
    if (talk.version < 10) return;
    await describe('a topic id', [{ name: null, topicId }]);
    await describe('an unknown topic id', [{ name: null, topicId: UNKNOWN_ID }]);
  },

  async DescribeCluster(talk) {
    await talk.compare('a valid request', {});
    await talk.compare('authorized operations', { includeClusterAuthorizedOperations: true });
    await talk.compare('the controllers', { endpointType: 2 });
    await talk.compare('an unknown endpoint type', { endpointType: talk.random.pick([0, 3, -1]) });
  },

  async CreateTopics(talk) {
    const { random } = talk;
    const existing = await talk.topic();
    const topic = (fields) => ({
      ...{
        name: `${talk.name}${talk.replies.length}`,
        numPartitions: random.int(1, 3),
        replicationFactor: 1,
      },
      ...fields,
    });
    const create = (when, fields = {}, validateOnly = false) =>
      talk.compare(when, { topics: [topic(fields)], timeoutMs, validateOnly });
    const assigned = (...assignments) => ({ numPartitions: -1, replicationFactor: -1, assignments });
    await create('a new topic');
    await create('validateOnly', {}, true);
    await create('the default counts', { numPartitions: -1, replicationFactor: -1 });
    await create('an existing topic', { name: existing.name });
    await create('an invalid name', { name: random.pick(INVALID_NAMES) });
    await create('too few partitions', { numPartitions: random.pick([0, -2]) });
    await create('an invalid replication factor', { replicationFactor: random.pick([0, -2, 2]) });
    const configs = [{ name: 'retention.ms', value: '3600000' }];
    await talk.compare('a config', { topics: [topic({ configs })], timeoutMs }, ({ topics: [created] }) => ({
      ...created,
      configs: created.configs?.filter(({ name }) => name === 'retention.ms'),
    }));
    await create('an unknown config', { configs: [{ name: 'no.such.config', value: '1' }] });
    await create('a null value', { configs: [{ name: 'retention.ms', value: null }] });
    await create('an assignment', assigned({ partitionIndex: 0, brokerIds: [0] }));
    await create(
      'an unknown node',
      assigned({ partitionIndex: 0, brokerIds: random.pick([[7], [], [0, 0]]) }),
    );
    await create('a gap in an assignment', assigned({ partitionIndex: 1, brokerIds: [0] }));
    await create('an assignment and counts', { assignments: [{ partitionIndex: 0, brokerIds: [0] }] });
    await talk.compare('a repeated topic', { topics: [topic({}), topic({})], timeoutMs });
  },

  async CreatePartitions(talk) {
    const { name } = await talk.topic();
    const grow = (when, fields, validateOnly = false) =>
      talk.compare(when, { topics: [{ name, assignments: null, ...fields }], timeoutMs, validateOnly });
    await grow('validateOnly', { count: 9 }, true);
    await grow('more partitions', { count: 3 });
    await grow('too few partitions', { count: talk.random.int(-1, 3) });
    await grow('an assignment', { count: 4, assignments: [{ brokerIds: [0] }] });
    await grow('too few assignments', { count: 6, assignments: [{ brokerIds: [0] }] });
    await grow('an unknown node', { count: 5, assignments: [{ brokerIds: [7] }] });
    await grow('an unknown topic', { name: `${talk.name}unknown`, count: 3 });
    const topics = [5, 6].map((count) => ({ name, count, assignments: null }));
    await talk.compare('a repeated topic', { topics, timeoutMs });
  },

  async DeleteTopics(talk) {
    const [first, second] = [await talk.topic('first'), await talk.topic('second')];
    const remove = (when, ...topics) =>
      talk.compare(when, { topics, topicNames: topics.map(({ name }) => name), timeoutMs });
    await remove('a repeated topic', { name: first.name }, { name: first.name });
    await remove('a topic', { name: first.name });
    await remove('an unknown topic', { name: `${talk.name}unknown` });
    await remove('an invalid name', { name: talk.random.pick(INVALID_NAMES) });
    if (talk.version < 6) return;
    await remove('a name and an id', second);
    await remove('neither a name nor an id', { name: null });
    await remove('an unknown topic id', { topicId: UNKNOWN_ID });
    await remove('a topic id', { topicId: second.topicId });
  },

  async DescribeConfigs(talk) {
    const { name } = await talk.topic();
    const describe = (when, resource, request = {}) => {
      const resources = [{ resourceType: TOPIC, resourceName: name, configurationKeys: null, ...resource }];
      return talk.compare(when, { resources, ...request });
    };
    await describe('all configs', {});
    await describe('one config', { configurationKeys: ['cleanup.policy'] });
    await describe('synonyms', { configurationKeys: ['cleanup.policy'] }, { includeSynonyms: true });
    await describe('an unknown config', { configurationKeys: ['no.such.config'] });
    await describe('an unknown topic', { resourceName: `${talk.name}unknown` });
    await describe('an invalid name', { resourceName: talk.random.pick(INVALID_NAMES) });
    await describe('a broker', { resourceType: BROKER, resourceName: '0' });
    await describe('an unknown broker', { resourceType: BROKER, resourceName: talk.random.pick(['7', 'x']) });
    await describe('an unknown resource type', { resourceType: 99 });
  },

  AlterConfigs: alterConfigs((config) => config),
  IncrementalAlterConfigs: alterConfigs((config) => ({ configOperation: 0, ...config })),

  async DescribeLogDirs(talk) {
    const { name } = await talk.topic('topic', 1);
    const own = (reply) => ({
      ...reply,
      results: reply.results.map((result) => ({ ...result, topics: ownTopics(talk, result.topics) })),
    });
    await talk.compare('all topics', { topics: null }, own);
    await talk.compare('a topic', { topics: [{ topic: name, partitions: [talk.random.int(0, 1), 7] }] });
    await talk.compare('an unknown topic', { topics: [{ topic: `${talk.name}unknown`, partitions: [0] }] });
  },

  async ListPartitionReassignments(talk) {
    await talk.compare('all topics', { topics: null });
    await talk.compare('an unknown topic', { topics: [{ name: talk.name, partitionIndexes: [0] }] });
  },
};
