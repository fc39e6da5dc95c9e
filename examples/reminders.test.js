// Tests an application against a real broker.
//
//   npx vitest run examples/reminders.test.js
import { createProducer } from 'metaq';
import { startCluster } from 'metaq/testing';
import { expect, onTestFinished, test, vi } from 'vitest';
import { startReminders } from './reminders.js';

// A cluster may take longer to start than the five seconds that vitest allows a test.
test('only an unpaid invoice brings a reminder', { timeout: 180_000 }, async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.close());
  const isPaid = vi.fn((invoice) => invoice.order === 1);
  const remind = vi.fn();
  const reminders = await startReminders(cluster.clientOptions, { afterMs: 100, isPaid, remind });
  onTestFinished(() => reminders.close());
  const producer = await createProducer(cluster.clientOptions);
  onTestFinished(() => producer.close());

  await producer.send('invoices', { order: 1 });
  await producer.send('invoices', { order: 2 });

  await vi.waitFor(() => expect(isPaid).toHaveBeenCalledTimes(2), { timeout: 60_000 });
  expect(remind.mock.calls).toEqual([[{ order: 2 }]]);
});
