import { randomUUID } from 'node:crypto';
import { Consumer, Producer } from '@platformatic/kafka';
import type { Connect } from '../driver.ts';
import { storedInKafka } from './kafkajs.ts';

// The client asks for Node 22. Of what is used here, this is all that Node 20 lacks.
if (!('withResolvers' in Promise)) {
  const withResolvers = (): object => {
    const resolvers = {};
    const promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }));
    return { promise, ...resolvers };
  };
  Object.assign(Promise, { withResolvers });
}

export const connect: Connect = async (address) => {
  const options = { clientId: 'bench', bootstrapBrokers: [address], autocreateTopics: true };

  return {
    async sender(topic) {
      const producer = new Producer(options);
      await producer.metadata({ topics: [topic] });
      return (values) =>
        producer.send({ acks: -1, messages: values.map((value) => ({ topic, value, partition: 0 })) });
    },

    async subscribe(topic, arrivals) {
      const consumer = new Consumer({ ...options, groupId: randomUUID() });
      const stream = await consumer.consume({ topics: [topic], mode: 'earliest', maxWaitTime: 100 });
      stream.on('data', ({ value }) => arrivals.take(value));
      return () => consumer.close(true);
    },

    stored: (topic) => storedInKafka(address, topic),
  };
};
