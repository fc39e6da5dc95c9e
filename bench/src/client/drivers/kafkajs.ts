import { randomUUID } from 'node:crypto';
import { type Message, Partitioners } from 'kafkajs';
import { kafkaAt, storedInKafka } from '../../kafka-load/topics.ts';
import type { SendValues } from '../../load.ts';
import { coalescing } from '../coalesce.ts';
import { keyedJsonOf } from '../documents.ts';
import type { Connect } from '../driver.ts';

export const connect: Connect = async (address, { shape, coalesce }) => ({
  async sender(topic) {
    const producer = kafkaAt(address).producer({ createPartitioner: Partitioners.DefaultPartitioner });
    await producer.connect();
    const messageOf = (value: Buffer): Message =>
      shape === 'documents' ? { ...keyedJsonOf(value), partition: 0 } : { value, partition: 0 };
    const send: SendValues = (values) => producer.send({ topic, acks: -1, messages: values.map(messageOf) });
    return coalesce ? coalescing(send) : send;
  },

  async subscribe(topic, arrivals) {
    const consumer = kafkaAt(address).consumer({ groupId: randomUUID(), maxWaitTimeInMs: 100 });
    await consumer.subscribe({ topic, fromBeginning: true });
    await consumer.run({
      eachBatch: async ({ batch }) => {
        for (const { value } of batch.messages) arrivals.take(value);
      },
    });
    return () => consumer.disconnect();
  },

  stored: (topic) => storedInKafka(address, topic),
});
