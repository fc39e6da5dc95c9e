// Makes exactly one invoice for each order, however often it is killed and however many copies of it run.
//
//   node examples/invoice-pipeline.js
import { once } from 'node:events';
import { createConsumer, createProducer } from 'metaq';

const producer = await createProducer();
const consumer = await createConsumer({ group: 'invoicing' });

await consumer.subscribeBatches('orders', (messages) =>
  producer.transaction((tx) => {
    for (const message of messages) {
      const { id, customer, total } = message.value;
      tx.send('invoices', { order: id, due: total }, { key: customer });
      tx.ack(message);
    }
  }),
);

// The consumer closes first, so that its handlers can still commit.
await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
await consumer.close();
await producer.close();
