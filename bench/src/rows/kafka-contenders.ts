import type { Readings } from '../client/context.ts';
import type { Codec, KafkaClient } from '../kafka-load/client.ts';
import { consumeTrial, type Pairing, produceTrial } from '../kafka-load/trials.ts';
import type { Lab } from '../lab/lab.ts';
import type { ClientTuning, Contender } from '../lab/race.ts';
import type { KafkaProtocolServer, System } from '../systems/system.ts';
import { KIB } from './row.ts';

export interface Workload {
  client: KafkaClient;
  size: number;
  partitions: number;
  codec: Codec;
  /** The messages in one trial at full scale. Every server gets the same number. */
  count: number;
}

/** The ways in which a Kafka client works against one server. */
export interface KafkaContenders {
  producer: Contender;
  /** It sends at `FIXED_RATE`, for the p99. */
  pacedProducer: Contender;
  consumer: Contender;
}

export const FIXED_RATE = 20_000;
const PACED_SECONDS = 2;
const PACED_WARM_UP_SECONDS = 0.5;

const MIB = KIB * KIB;
/** This is Java's default. */
const WINDOW_BYTES = 32 * MIB;

/** The first is Java's default, and the last is close to the largest batch that Kafka accepts by default. */
const BATCHINGS = [
  { batchBytes: 16 * KIB, lingerMs: 5 },
  { batchBytes: 256 * KIB, lingerMs: 5 },
  { batchBytes: 1_000_000, lingerMs: 20 },
] as const;
const PACED_BATCHINGS = [0, 2].map((lingerMs) => ({ batchBytes: 256 * KIB, lingerMs }));
const FETCH_BYTES = [MIB, 4 * MIB];

export function kafkaContenders(
  lab: Lab,
  system: System<KafkaProtocolServer>,
  { client, count, ...workload }: Workload,
): KafkaContenders {
  const { label } = system;
  const { size } = workload;
  const pairing = async (): Promise<Pairing> => ({
    workspace: lab.workspace,
    client,
    server: await lab.server(system),
  });
  // Kafka's two modes share a cluster, so each has its own topics.
  const topicFor = (use: string): string => `${label.replace(/\W+/g, '-')}-${use}`;
  const tuningOf = ({ batchBytes, lingerMs }: { batchBytes: number; lingerMs: number }): ClientTuning => ({
    window: Math.ceil(WINDOW_BYTES / size),
    batch: Math.ceil(batchBytes / size),
    lingerMs,
  });
  const produce = async (
    { window, batch, lingerMs = 0 }: ClientTuning,
    plan: { topic: string; count: number; perSecond?: number; warmUpCount?: number },
  ): Promise<Readings> =>
    produceTrial(await pairing(), {
      ...workload,
      ...plan,
      windowBytes: window * size,
      batchBytes: batch * size,
      lingerMs,
    });

  const topic = topicFor('produced');
  const backlog = { topic: topicFor('backlog'), count: lab.scaled(count), size };
  const consume = async (fetchBytes: number): Promise<Readings> =>
    consumeTrial(await pairing(), { ...backlog, fetchBytes });
  // Each of these runs once and is not counted, so that no tuning loses by being the first to run this workload.
  let warmProducer: Promise<unknown> | undefined;
  let warmConsumer: Promise<unknown> | undefined;
  const usual = tuningOf(BATCHINGS[1]);

  return {
    producer: {
      label,
      tunings: BATCHINGS.map(tuningOf),
      async trial(tuning, seconds) {
        warmProducer ??= produce(usual, { topic, count: backlog.count });
        await warmProducer;
        return produce(tuning, { topic, count: Math.ceil((backlog.count * seconds) / lab.settings.seconds) });
      },
    },
    pacedProducer: {
      label,
      tunings: PACED_BATCHINGS.map(tuningOf),
      trial(tuning, seconds) {
        const warmUpCount = FIXED_RATE * PACED_WARM_UP_SECONDS;
        const timed = Math.ceil(FIXED_RATE * PACED_SECONDS * seconds);
        return produce(tuning, { topic, count: warmUpCount + timed, warmUpCount, perSecond: FIXED_RATE });
      },
    },
    consumer: {
      label,
      tunings: FETCH_BYTES.map((bytes) => Math.ceil(bytes / size)).map((batch) => ({ window: batch, batch })),
      async trial({ batch }) {
        warmConsumer ??= produce(usual, backlog).then(() => consume(MIB));
        await warmConsumer;
        return consume(batch * size);
      },
    },
  };
}
