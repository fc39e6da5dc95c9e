import { randomUUID } from 'node:crypto';
import { Consumer, type MessageToProduce, Producer } from '@platformatic/kafka';
import { storedInKafka } from '../../kafka-load/topics.ts';
import type { SendValues } from '../../load.ts';
import { coalescing } from '../coalesce.ts';
import { keyedJsonOf } from '../documents.ts';
import type { Connect } from '../driver.ts';

// The client asks for Node 22. Of what is used here, this is all that Node 20 lacks.
if (!('withResolvers' in Promise)) {
  const withResolvers = (): object => {
    const resolvers = {};
    const promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }));
    return { promise, ...resolvers };
  };
  Object.assign(Promise, { withResolvers });
}

export const connect: Connect = async (address, { shape, coalesce }) => {
  const options = { clientId: 'bench', bootstrapBrokers: [address] };

  return {
    async sender(topic) {
      const producer = new Producer(options);
      await producer.metadata({ topics: [topic] });
      const messageOf = (payload: Buffer): MessageToProduce => {
        if (shape !== 'documents') return { topic, value: payload, partition: 0 };
        const { key, value } = keyedJsonOf(payload);
        return { topic, key: Buffer.from(key), value: Buffer.from(value), partition: 0 };
      };
      const send: SendValues = (values) => producer.send({ acks: -1, messages: values.map(messageOf) });
      return coalesce ? coalescing(send) : send;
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
