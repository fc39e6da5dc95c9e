import { randomUUID } from 'node:crypto';
import { createConsumer, createProducer, type Message, type Producer } from 'metaq';
import { type ReceivedMessageTracker, type SendValues, sequenceOf } from '../../load.ts';
import { KEYS, type Order, orderOf } from '../documents.ts';
import type { Connect, Usage } from '../driver.ts';

interface Shape {
  send(producer: Producer, topic: string, payload: Buffer): Promise<unknown>;
  handler(arrivals: ReceivedMessageTracker): (message: Message) => unknown;
}

const HEADERS = { 'content-type': 'application/octet-stream', source: 'checkout' };

const PLAIN: Shape = {
  send: (producer, topic, payload) => producer.send(topic, payload),
  handler: (arrivals) => (message) => void arrivals.take(message.value),
};

const OBJECTS: Shape = {
  send: (producer, topic, payload) => producer.send(topic, orderOf(payload)),
  handler: (arrivals) => (message) => {
    const { run, sequence } = message.value as Order;
    arrivals.tick(run, sequence);
  },
};

/** Each handler reads the field in question: fields are decoded only when they are asked for. */
const SHAPES: Record<NonNullable<Usage['shape']>, Shape> = {
  keys: {
    send: (producer, topic, payload) =>
      producer.send(topic, payload, { key: KEYS[sequenceOf(payload) % KEYS.length] }),
    handler: (arrivals) => (message) => void (message.key !== undefined && arrivals.take(message.value)),
  },
  headers: {
    send: (producer, topic, payload) => producer.send(topic, payload, { headers: HEADERS }),
    handler: (arrivals) => (message) =>
      void (message.headers.source === HEADERS.source && arrivals.take(message.value)),
  },
  objects: OBJECTS,
  documents: {
    send(producer, topic, payload) {
      const order = orderOf(payload);
      return producer.send(topic, order, { key: order.customer });
    },
    handler: OBJECTS.handler,
  },
  'async-handler': {
    send: PLAIN.send,
    handler: (arrivals) => async (message) => void arrivals.take(message.value),
  },
};

export const connect: Connect = async (zookeeper, usage) => {
  const shape = usage.shape ? SHAPES[usage.shape] : PLAIN;
  const { brokers, compression, tracing } = usage;
  if (tracing) await import('@opentelemetry/api');
  if (tracing === 'sdk') new (await import('@opentelemetry/sdk-trace-node')).NodeTracerProvider().register();

  async function producerFor(topic: string, batch: number): Promise<SendValues> {
    const producer = await createProducer({
      ...(brokers ? { brokers } : { zookeeper }),
      ...usage.access,
      compression,
    });
    await producer.partitions(topic);
    if (usage.transactional)
      return (values) =>
        producer.transaction((tx) => {
          for (const value of values) void tx.send(topic, value);
        });
    if (batch === 1) return (values) => shape.send(producer, topic, values[0] as Buffer);
    return (values) =>
      producer.sendBatch(
        topic,
        values.map((value) => ({ value })),
      );
  }

  return {
    async sender(topic, { batch }) {
      const sends: SendValues[] = [];
      while (sends.length < (usage.producers ?? 1)) sends.push(await producerFor(topic, batch));
      let turn = 0;
      return sends.length === 1
        ? (sends[0] as SendValues)
        : (values) => (sends[turn++ % sends.length] as SendValues)(values);
    },

    async subscribe(topic, arrivals, { since }) {
      const group = `bench-${randomUUID()}`;
      const consumer = await createConsumer({ zookeeper, ...usage.access, group, from: since });
      await consumer.subscribe(topic, shape.handler(arrivals));
      return () => consumer.close();
    },
  };
};
