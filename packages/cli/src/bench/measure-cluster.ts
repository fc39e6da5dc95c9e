import { createConsumer, type Message } from '@metaq/consumer';
import { createProducer, type Producer } from '@metaq/producer';
import { withProgress } from '../terminal.ts';
import {
  BenchPayloads,
  flood,
  type Latency,
  measureLatency,
  newRun,
  ReceivedMessageTracker,
  type SendValues,
  STAMP_BYTES,
  type Throughput,
  throughput,
} from './load/index.ts';

export interface BenchPlan {
  zookeeper?: string;
  topic: string;
  size: number;
  count: number;
  window: number;
  /** The number of messages in one call during the throughput test. Above 1, the call is `sendBatch`. */
  batch: number;
  rate: number;
  seconds: number;
}

export interface Measurements {
  topic: string;
  partitions: number;
  size: number;
  window: number;
  batch: number;
  produce: Throughput;
  consume: Throughput & { duplicates: number };
  latency: Latency & { perSecond: number };
}

/** Reads without a group, so that no offset is ever committed. Resolves to the function that stops it. */
async function read(
  { zookeeper, topic }: BenchPlan,
  from: Date | 'latest',
  arrivals: ReceivedMessageTracker,
  onArrival?: (message: Message) => void,
): Promise<() => Promise<void>> {
  const consumer = await createConsumer({ zookeeper, from });
  try {
    await consumer.subscribe(topic, (message) => {
      if (arrivals.take(message.bytes)) onArrival?.(message);
    });
  } catch (error) {
    await consumer.close();
    throw error;
  }
  return () => consumer.close();
}

/**
 * Finds a timestamp from which a reader gets every later message and hardly any older one. It sends a probe to each
 * partition, because the brokers' clocks may differ from this machine's and from each other.
 */
async function findPresent(plan: BenchPlan, producer: Producer, partitions: string[]): Promise<Date> {
  const payloads = new BenchPayloads(newRun(STAMP_BYTES));
  const probes = payloads.stamp(payloads.blanks(partitions.length));
  const arrivals = new ReceivedMessageTracker(payloads.run, probes.length);
  let earliestMs = Number.POSITIVE_INFINITY;
  const stop = await read(plan, 'latest', arrivals, (message) => {
    earliestMs = Math.min(earliestMs, message.timestamp);
  });
  try {
    await producer.sendBatch(
      plan.topic,
      probes.map((value, index) => ({ value, partition: partitions[index] })),
    );
    await arrivals.wait();
  } finally {
    await stop();
  }
  return new Date(earliestMs);
}

async function measureConsuming(
  plan: BenchPlan,
  from: Date,
  arrivals: ReceivedMessageTracker,
): Promise<Throughput> {
  const stop = await read(plan, from, arrivals);
  await arrivals.wait().finally(stop);
  const { startMs, endMs } = arrivals.span;
  return throughput(arrivals.count, endMs - startMs);
}

/** Produces as fast as possible, reads those messages back, and then measures latency at a fixed rate. */
export async function measureCluster(plan: BenchPlan): Promise<Measurements> {
  const { topic, size, count, window, batch, rate, seconds } = plan;
  const producer = await createProducer({ zookeeper: plan.zookeeper });
  const send: SendValues = (values) => producer.send(topic, values[0]);
  const sendBatch: SendValues = (values) =>
    producer.sendBatch(
      topic,
      values.map((value) => ({ value })),
    );
  try {
    const partitions = await producer.partitions(topic);
    const present = await findPresent(plan, producer, partitions);

    const flooded = new BenchPayloads(newRun(size));
    const produce = await withProgress(
      `Producing ${count} messages`,
      () => flooded.stamped,
      flood(batch > 1 ? sendBatch : send, flooded, { window, batch, count }),
    );

    const arrivals = new ReceivedMessageTracker(flooded.run, count);
    const consume = await withProgress(
      `Consuming ${count} messages`,
      () => arrivals.count,
      measureConsuming(plan, present, arrivals),
    );

    const paced = new BenchPayloads(newRun(size));
    const latencyPlan = {
      window,
      batch: 1,
      perSecond: rate,
      seconds,
      warmUpSeconds: Math.min(1, seconds / 5),
    };
    const latency = await withProgress(
      `Sending ${rate} messages a second for ${seconds} s`,
      () => paced.stamped,
      measureLatency({ send, subscribe: (arrivals) => read(plan, 'latest', arrivals) }, paced, latencyPlan),
    );
    return {
      topic,
      partitions: partitions.length,
      size,
      window: Math.min(window, count),
      batch,
      produce,
      consume: { ...consume, duplicates: arrivals.duplicates },
      latency: { perSecond: rate, ...latency },
    };
  } finally {
    // After a failed send, closing may fail too because of unsent messages. Only the first failure is reported.
    await producer.close({ timeoutMs: 0 }).catch(() => {});
  }
}
