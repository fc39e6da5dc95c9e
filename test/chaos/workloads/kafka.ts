import { fileURLToPath } from 'node:url';
import { compileWithClient } from '../../support/apache-kafka.ts';
import { javaCommand } from '../../support/java.ts';
import { administer } from '../operator.ts';
import { TopicRecord } from '../topic-record.ts';
import type { Workload } from '../workload.ts';
import type { World } from '../world.ts';

const SOURCE = fileURLToPath(new URL('KafkaClient.java', import.meta.url));
/** Requests time out during most faults, so they are sent again while the outcome of the original is still in doubt. */
const TIMEOUTS = { 'request.timeout.ms': 2500 };
const PRODUCER = { ...TIMEOUTS, 'delivery.timeout.ms': 50_000, 'compression.type': 'zstd' };
const MEMBER = {
  ...TIMEOUTS,
  'auto.offset.reset': 'earliest',
  'auto.commit.interval.ms': 500,
  'heartbeat.interval.ms': 1000,
};

/**
 * Java's idempotent producer, and two groups of its consumers, on a fixed topic. Faults strike the members of one group.
 * They spare the one member of the other, so that group must stay in its first generation whoever coordinates it.
 */
export const kafka: Workload = async (world, topic) => {
  const classPath = await compileWithClient(SOURCE);
  // A third broker holds none of it, and so can still be drained.
  await administer(world, (admin) => admin.createTopic(topic, { totalPartitions: 2 }));
  const { partitions } = await administer(world, (admin) => admin.describeTopic(topic));
  const names = partitions
    .toSorted((a, b) => a.kafkaPartition - b.kafkaPartition)
    .map(({ partition }) => partition);
  const record = await TopicRecord.open(world, topic);
  record.encode = ({ id }) => id;
  const start = (name: string, role: string, properties: object) => {
    const command = (runName: string) => {
      const lines = Object.entries({ ...connectionTo(world), ...properties }).map((pair) => pair.join('='));
      return [...javaCommand(classPath, 'KafkaClient'), role, runName, topic, names.join(), lines.join('\n')];
    };
    return record.startClient(name, command);
  };
  const struck = { ...MEMBER, 'group.id': topic, 'session.timeout.ms': 6000 };
  const sparedGroup = `${topic}.spared`;
  const [producer, ...members] = await Promise.all([
    start('keyed', 'producer', PRODUCER),
    start('spared', 'member', { ...MEMBER, 'group.id': sparedGroup }),
    start('member-a', 'member', struck),
    start('member-b', 'member', struck),
  ]);
  world.take(members[0]);
  const electionsBefore = world.coordinators.length;

  return {
    progress: () =>
      `${record.progress()}, ${world.coordinators.length - electionsBefore} changes of coordinator`,
    tally: () => record.tally(),
    async judge() {
      const verdict = await record.judge([producer], members);
      const generations = record.generations.filter(({ group }) => group === sparedGroup);
      if (generations.length !== 1) verdict.wrongs.push(`needless rebalance: ${JSON.stringify(generations)}`);
      return {
        ...verdict,
        // The topic must not hold up the drains of later rounds.
        recheck: undefined,
        async conclude() {
          const wrongs = (await verdict.recheck?.()) ?? [];
          await administer(world, (admin) => admin.deleteTopic(topic, { execute: true }), ['GROUP_ACTIVE']);
          return wrongs;
        },
      };
    },
  };
};

function connectionTo(world: World) {
  const { tls, auth } = world.clientOptions;
  const servers = {
    'bootstrap.servers': world.wired.replicas.map(({ kafkaAddress }) => kafkaAddress).join(),
  };
  if (!auth) return servers;
  return {
    ...servers,
    'security.protocol': 'SASL_SSL',
    'ssl.truststore.type': 'PEM',
    'ssl.truststore.certificates': tls.ca.replaceAll('\n', ' '),
    'sasl.mechanism': 'PLAIN',
    'sasl.jaas.config': `org.apache.kafka.common.security.plain.PlainLoginModule required username="${auth.user}" password="${auth.password}";`,
  };
}
