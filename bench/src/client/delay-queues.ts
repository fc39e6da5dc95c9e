/** Delayed messages in each system's usual client. A message carries its due time and its number. */
export interface Delayed {
  number: number;
  dueMs: number;
  padding: string;
}

export interface DelayQueue {
  add(messages: Delayed[]): Promise<unknown>;
  /** Resolves once `handle` gets whatever falls due. */
  work(handle: (message: Delayed) => void): Promise<unknown>;
}

const WORKER_CONCURRENCY = 500;

async function metaq(zookeeper: string, topic: string): Promise<DelayQueue> {
  const { createConsumer, createProducer } = await import('metaq');
  const producer = await createProducer({ zookeeper });
  await producer.partitions(topic);
  return {
    add: (messages) =>
      producer.sendBatch(
        topic,
        messages.map((value) => ({ value, deliverAt: value.dueMs })),
      ),
    async work(handle) {
      const consumer = await createConsumer({ zookeeper, group: topic });
      await consumer.subscribe<Delayed>(topic, ({ value }) => handle(value));
    },
  };
}

async function bullmq(address: string, name: string): Promise<DelayQueue> {
  const { Queue, Worker } = await import('bullmq');
  const [host, port] = address.split(':');
  const connection = { host, port: Number(port) };
  const queue = new Queue<Delayed>(name, { connection, defaultJobOptions: { removeOnComplete: true } });
  await queue.waitUntilReady();
  return {
    add(messages) {
      const timestamp = Date.now();
      return queue.addBulk(
        messages.map((data) => ({
          name,
          data,
          opts: { timestamp, delay: Math.max(1, data.dueMs - timestamp) },
        })),
      );
    },
    work: (handle) =>
      new Worker<Delayed>(name, async ({ data }) => handle(data), {
        connection,
        concurrency: WORKER_CONCURRENCY,
      }).waitUntilReady(),
  };
}

export const DELAY_QUEUES = { metaq, bullmq };
