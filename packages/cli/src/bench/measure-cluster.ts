import { createConsumer, type Message } from '@metaq/consumer';
import { createProducer, type Producer } from '@metaq/producer';
import {
  Arrivals,
  flood,
  type Latency,
  measureLatency,
  newRun,
  Payloads,
  type Send,
  STAMP_BYTES,
  type Throughput,
  throughput,
} from './load/index.ts';
import { withProgress } from './progress.ts';

export interface Plan {
  zookeeper?: string;
  topic: string;
  size: number;
  count: number;
  window: number;
  /** Messages in one call while producing flat out. Above 1, the call is `sendBatch`. */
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
  { zookeeper, topic }: Plan,
  from: Date | 'latest',
  handler: (message: Message) => void,
): Promise<() => Promise<void>> {
  const consumer = await createConsumer({ zookeeper, from });
  try {
    await consumer.subscribe(topic, handler);
  } catch (error) {
    await consumer.close();
    throw error;
  }
  return () => consumer.close();
}

/**
 * A time from which every later message will be found, and hardly any older one. It comes from a probe
 * sent to each partition, since the brokers' clocks may differ from this one and from each other.
 */
async function findPresent(plan: Plan, producer: Producer, partitions: string[]): Promise<Date> {
  const payloads = new Payloads(newRun(STAMP_BYTES));
  const probes = payloads.stamp(payloads.blanks(partitions.length));
  const arrivals = new Arrivals(payloads.run, probes.length);
  let earliestMs = Number.POSITIVE_INFINITY;
  const stop = await read(plan, 'latest', (message) => {
    if (arrivals.take(message.bytes)) earliestMs = Math.min(earliestMs, message.timestamp);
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
  plan: Plan,
  from: Date,
  arrivals: Arrivals,
): Promise<Measurements['consume']> {
  const stop = await read(plan, from, (message) => void arrivals.take(message.bytes));
  await arrivals.wait().finally(stop);
  const { startMs, endMs } = arrivals.span;
  return { ...throughput(arrivals.count, endMs - startMs), duplicates: arrivals.duplicates };
}

/** Produces flat out, reads all of that back, and then times messages sent at a fixed rate. */
export async function measureCluster(plan: Plan): Promise<Measurements> {
  const { topic, size, count, window, batch, rate, seconds } = plan;
  const producer = await createProducer({ zookeeper: plan.zookeeper });
  const send: Send = (values) => producer.send(topic, values[0]);
  const sendBatch: Send = (values) =>
    producer.sendBatch(
      topic,
      values.map((value) => ({ value })),
    );
  try {
    const partitions = await producer.partitions(topic);
    const present = await findPresent(plan, producer, partitions);

    const flooded = new Payloads(newRun(size));
    const produce = await withProgress(
      `Producing ${count} messages`,
      () => flooded.stamped,
      flood(batch > 1 ? sendBatch : send, flooded, { window, batch, count }),
    );

    const arrivals = new Arrivals(flooded.run, count);
    const consume = await withProgress(
      `Consuming ${count} messages`,
      () => arrivals.count,
      measureConsuming(plan, present, arrivals),
    );

    const paced = new Payloads(newRun(size));
    const latency = await withProgress(
      `Sending ${rate} messages a second for ${seconds} s`,
      () => paced.stamped,
      measureLatency(
        {
          send,
          subscribe: (arrivals) => read(plan, 'latest', (message) => void arrivals.take(message.bytes)),
        },
        paced,
        { window, batch: 1, perSecond: rate, seconds, warmUpSeconds: Math.min(1, seconds / 5) },
      ),
    );
    return {
      topic,
      partitions: partitions.length,
      size,
      window: Math.min(window, count),
      batch,
      produce,
      consume,
      latency: { perSecond: rate, ...latency },
    };
  } finally {
    // After a failed send there may be others unsent, and the first failure is the one to tell.
    await producer.close({ timeoutMs: 0 }).catch(() => {});
  }
}
