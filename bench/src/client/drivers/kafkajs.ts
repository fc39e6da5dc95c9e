import { randomUUID } from 'node:crypto';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import type { Connect } from '../driver.ts';

function kafkaAt(address: string): Kafka {
  return new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
}

/** The sum of the topic's end offsets. */
export async function storedInKafka(address: string, topic: string): Promise<number> {
  const admin = kafkaAt(address).admin();
  await admin.connect();
  const partitions = await admin.fetchTopicOffsets(topic);
  return partitions.reduce((sum, { high }) => sum + Number(high), 0);
}

export const connect: Connect = async (address) => ({
  async sender(topic) {
    const producer = kafkaAt(address).producer({ createPartitioner: Partitioners.DefaultPartitioner });
    await producer.connect();
    return (values) =>
      producer.send({ topic, acks: -1, messages: values.map((value) => ({ value, partition: 0 })) });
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
