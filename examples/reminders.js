// Reminds the customer of each invoice that is still unpaid after a while. reminders.test.js tests it.
import { createConsumer, createProducer } from 'metaq';

/** `cluster` holds the clients' options, such as `zookeeper`, so that a test can bring a cluster of its own. */
export async function startReminders(cluster, { afterMs, isPaid, remind }) {
  const producer = await createProducer(cluster);
  const consumer = await createConsumer({ ...cluster, group: 'reminders' });

  await consumer.subscribe('invoices', ({ value, timestamp }) =>
    producer.send('invoices-due', value, { deliverAt: timestamp + afterMs }),
  );
  await consumer.subscribe('invoices-due', async ({ value: invoice }) => {
    if (!(await isPaid(invoice))) await remind(invoice);
  });

  return {
    async close() {
      await consumer.close();
      await producer.close();
    },
  };
}
