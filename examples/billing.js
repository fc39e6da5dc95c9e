// Charges each order, with retries for a payment service that falters and dead letters for what it refuses.
//
//   PAYMENTS_URL=http://localhost:4000/charges node examples/billing.js
//   metaq consume billing.dead-letters --json    # what could not be charged, and why
//   metaq groups redrive billing --execute       # try those again, once the cause is mended
import { once } from 'node:events';
import { createConsumer, NonRetriableError } from 'metaq';

async function charge({ id, value: order }, { signal }) {
  const response = await fetch(process.env.PAYMENTS_URL, {
    method: 'POST',
    // A message may come twice, and has the same id when it does.
    headers: { 'idempotency-key': id },
    body: JSON.stringify({ account: order.customer, amount: order.total }),
    signal,
  });
  const answer = await response.text();
  if (response.status === 402) throw new NonRetriableError(`The charge was declined: ${answer}`);
  if (!response.ok) throw new Error(`The payment service answered ${response.status}: ${answer}`);
  console.log(`Charged ${id}.`);
}

const consumer = await createConsumer({ group: 'billing' });
consumer.on('deadLetter', ({ id, error }) => console.log(`Gave up on ${id}. ${error.message}`));
await consumer.subscribe('orders', charge, { retry: { attempts: 10 }, handlerTimeoutMs: 30_000 });

await Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
await consumer.close();
