import { Partitioners } from 'kafkajs';
import type { Readings } from '../client/context.ts';
import { ensureTopic, kafkaAt, storedInKafka } from '../kafka-load/topics.ts';
import { type Check, checkRatio } from '../lab/check.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender, Metric } from '../lab/race.ts';
import { Workspace } from '../lab/workspace.ts';
import { kafka, startColdKafka } from '../systems/kafka.ts';
import { metaqCluster } from '../systems/metaq.ts';
import { msSinceStart, totalUsage } from '../systems/process-usage.ts';
import type { KafkaProtocolServer, System } from '../systems/system.ts';
import { GB, ONE_AT_A_TIME, type Row } from './row.ts';

const TOPIC = 'first';
const BROKER_START: Metric = { reading: 'brokerMs', unit: 'ms' };

/** Creates a topic and sends one message, with the same client to either server. */
async function firstAcknowledgement(server: KafkaProtocolServer): Promise<Readings> {
  const { bootstrap, brokerPids, pids } = server;
  await ensureTopic(server, TOPIC, 1);
  const producer = kafkaAt(bootstrap).producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  try {
    await producer.send({ topic: TOPIC, acks: -1, messages: [{ value: 'first' }] });
    const readings = {
      brokerMs: msSinceStart(brokerPids),
      totalMs: msSinceStart(pids),
      brokerMb: totalUsage(brokerPids, 'residentMb'),
      totalMb: totalUsage(pids, 'residentMb'),
    };
    const stored = await storedInKafka(bootstrap, TOPIC);
    if (stored !== 1) throw new Error(`One message was acknowledged, but ${stored} are stored.`);
    return readings;
  } finally {
    await producer.disconnect();
  }
}

/** Each trial starts an empty server, and stops it before the next one starts. */
function starter(lab: Lab, system: System<KafkaProtocolServer>): Contender {
  return {
    label: system.label,
    tunings: [ONE_AT_A_TIME],
    async trial() {
      const workspace = new Workspace(lab.settings.data);
      return lab
        .start(system, workspace)
        .then(firstAcknowledgement)
        .finally(() => workspace.close());
    },
  };
}

export const startUpRow: Row = {
  name: 'start-up',
  title: 'From start to the first acknowledgement',
  diskBytes: GB,
  async measure(lab) {
    const ours = starter(lab, metaqCluster(1));
    const theirs = starter(lab, { ...kafka('defaults'), start: (workspace) => startColdKafka(workspace, 1) });
    const figureOf = await lab.race([ours, theirs], BROKER_START);
    const check = (work: string, metric: Metric): Check =>
      checkRatio(work, figureOf(ours, metric), figureOf(theirs, metric), { atMost: 0.25 });
    return {
      checks: [
        check("From the broker's start to the first acknowledgement", BROKER_START),
        check("From ZooKeeper's start to the first acknowledgement", { reading: 'totalMs', unit: 'ms' }),
        check("Broker's memory at the first acknowledgement", { reading: 'brokerMb', unit: 'MB' }),
        check('Memory with ZooKeeper at the first acknowledgement', { reading: 'totalMb', unit: 'MB' }),
      ],
    };
  },
};
