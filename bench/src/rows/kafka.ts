// Rows that hold metaq against Kafka: each with its own client, or both with the same one of Kafka's clients.
import type { Codec, KafkaClient } from '../kafka-load/client.ts';
import { franzGo } from '../kafka-load/franz-go.ts';
import { javaTools } from '../kafka-load/java-tools.ts';
import { warmUp } from '../kafka-load/trials.ts';
import { type Bound, type Check, checkRatio } from '../lab/check.ts';
import { type Figure, measured } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import { absence, type Contender, type Metric } from '../lab/race.ts';
import { kafka } from '../systems/kafka.ts';
import { metaqCluster, PARTITIONS, SEND_TUNINGS } from '../systems/metaq.ts';
import { totalUsage } from '../systems/process-usage.ts';
import { type KafkaProtocolServer, type System, tuningsFor } from '../systems/system.ts';
import { reader } from './consume.ts';
import { FIXED_RATE, kafkaContenders } from './kafka-contenders.ts';
import { CONSUMED, GB, KIB, type Outcome, P99, PRODUCED, type Row } from './row.ts';

type Target = [peer: Contender, bound?: Bound];

const SERVER_CPU: Metric = { reading: 'cpuMsPerMillion', unit: 'ms per million' };

/** Races metaq and its peers, and checks it against each peer that has a bound. */
async function compare(
  lab: Lab,
  { work, title, goal }: { work: string; title: string; goal: Metric },
  ours: Contender,
  ...targets: Target[]
): Promise<Outcome> {
  const contenders = [ours, ...targets.map(([peer]) => peer)];
  const figureOf = await lab.race(contenders, goal);
  const figuresOf = (metric: Metric, name: string): Figure[] =>
    contenders.map((contender) => ({ ...figureOf(contender, metric), label: `${contender.label}: ${name}` }));
  return {
    figures: [...figuresOf(goal, work), ...(goal === P99 ? [] : figuresOf(SERVER_CPU, `CPU to ${work}`))],
    checks: targets.flatMap(([peer, bound]) =>
      bound ? checkRatio(`${title}: ${work}`, figureOf(ours), figureOf(peer), bound) : [],
    ),
  };
}

/** Kafka's controller runs inside its brokers, so metaq's memory is given both with ZooKeeper's and without. */
async function compareMemory(
  lab: Lab,
  title: string,
  ours: System<KafkaProtocolServer>,
  theirs: System<KafkaProtocolServer>,
): Promise<Outcome> {
  const peakOf = (system: System<KafkaProtocolServer>, processes: 'pids' | 'brokerPids'): Promise<Figure> =>
    lab
      .server(system)
      .then((server) => measured(system.label, 'MB', [totalUsage(server[processes], 'peakResidentMb')]))
      .catch((error) => absence(system.label, error));
  const baseline = await peakOf(theirs, 'pids');
  const check = (work: string, figure: Figure): Check =>
    checkRatio(`${title}: ${work}`, figure, baseline, { atMost: 0.25 });
  return {
    checks: [
      check("brokers' peak memory", await peakOf(ours, 'brokerPids')),
      check('peak memory with ZooKeeper', await peakOf(ours, 'pids')),
    ],
  };
}

function joined(outcomes: Outcome[]): Outcome {
  return {
    checks: outcomes.flatMap(({ checks }) => checks),
    figures: outcomes.flatMap(({ figures = [] }) => figures),
  };
}

function sdkRow(
  name: string,
  title: string,
  { size, count, replicas }: { size: number; count: number; replicas: number },
): Row {
  return {
    name,
    title,
    // Three servers store up to eight trials each.
    diskBytes: 24 * replicas * count * size,
    async measure(lab) {
      const [broker, unsynced] = [metaqCluster(replicas), kafka('defaults', replicas)];
      const workload = { client: javaTools, size, count, partitions: PARTITIONS, codec: 'none' } as const;
      const defaults = kafkaContenders(lab, unsynced, workload);
      const synced = kafkaContenders(lab, kafka('synced', replicas), workload);

      // If the cluster does not start, the first trial reports that.
      const serverPids = (await lab.server(broker).catch(() => undefined))?.pids;
      const producer = lab.contender(broker, {
        job: { name: 'produce', size, maxBytes: lab.scaled(count * size), serverPids },
        tunings: tuningsFor(SEND_TUNINGS, size),
        // The count ends a trial, as it ends those of Java's tool.
        seconds: 10,
      });
      const consumer = reader(lab, broker, size, count, serverPids);

      const twice = { atLeast: 2 };
      return joined([
        await compare(
          lab,
          { title, work: 'produce', goal: PRODUCED },
          producer,
          [defaults.producer, twice],
          [synced.producer],
        ),
        await compare(lab, { title, work: 'consume', goal: CONSUMED }, consumer, [defaults.consumer, twice]),
        await compareMemory(lab, title, broker, unsynced),
      ]);
    },
  };
}

/** Gives metaq the warm-up that Kafka gets, with the row's own client. */
function warmMetaq(client: KafkaClient): System<KafkaProtocolServer> {
  const system = metaqCluster(1);
  return {
    ...system,
    async start(workspace, settings) {
      const server = await system.start(workspace, settings);
      await warmUp({ workspace, client, server }, settings);
      return server;
    },
  };
}

function sameClientRow(prefix: string, client: KafkaClient, codec: Codec, partitions: number): Row {
  const compression = codec === 'none' ? 'plain' : codec;
  const title = `${client.label}, ${compression}, ${partitions} partition${partitions === 1 ? '' : 's'}`;
  return {
    name: `${prefix}-${compression}-${partitions}`,
    title,
    diskBytes: 8 * GB,
    async measure(lab) {
      const [broker, unsynced] = [warmMetaq(client), kafka('defaults')];
      const workload = { client, codec, partitions, size: 100, count: 3_000_000 };
      const ours = kafkaContenders(lab, broker, workload);
      const defaults = kafkaContenders(lab, unsynced, workload);
      const synced = kafkaContenders(lab, kafka('synced'), workload);

      const level = { atLeast: 1 };
      const paced = `p99 at ${FIXED_RATE.toLocaleString('en')} a second`;
      return joined([
        await compare(
          lab,
          { title, work: 'produce', goal: PRODUCED },
          ours.producer,
          [defaults.producer, level],
          [synced.producer, { atLeast: 2 }],
        ),
        await compare(
          lab,
          { title, work: paced, goal: P99 },
          ours.pacedProducer,
          [defaults.pacedProducer, { atMost: 1 }],
          [synced.pacedProducer],
        ),
        await compare(lab, { title, work: 'consume', goal: CONSUMED }, ours.consumer, [
          defaults.consumer,
          level,
        ]),
        await compareMemory(lab, title, broker, unsynced),
      ]);
    },
  };
}

export const kafkaRows: Row[] = [
  sdkRow('sdk-100', "SDK against Java's client, 100 B", { size: 100, count: 3_000_000, replicas: 1 }),
  sdkRow('sdk-1k', "SDK against Java's client, 1 KiB", { size: KIB, count: 500_000, replicas: 1 }),
  sdkRow('sdk-replicated-100', "SDK against Java's client, 100 B, three replicas", {
    size: 100,
    count: 1_500_000,
    replicas: 3,
  }),
  sdkRow('sdk-replicated-1k', "SDK against Java's client, 1 KiB, three replicas", {
    size: KIB,
    count: 250_000,
    replicas: 3,
  }),
  ...Object.entries({ java: javaTools, franz: franzGo }).flatMap(([prefix, client]) =>
    (['none', 'lz4'] as const).flatMap((codec) =>
      [1, 100].map((partitions) => sameClientRow(prefix, client, codec, partitions)),
    ),
  ),
];
