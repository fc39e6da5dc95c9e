// A client of any version in a process of its own. It reports all that it does to its parent, and closes on SIGTERM.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

const [dist, role, name, zookeeper] = process.argv.slice(2);
const { createConsumer, createProducer, NonRetriableError } = await import(pathToFileURL(`${dist}/index.js`));
const log = (_, text) => text.includes('became a dead letter') || process.send({ type: 'log', text });
const options = { zookeeper, logger: { debug() {}, info() {}, warn: log, error: log } };
const stopped = once(process, 'SIGTERM');

/** Sends orders in every way that a producer can. A few of them cannot be billed. */
async function shop() {
  const producer = await createProducer({ ...options, compression: 'lz4', onUnknown: 'wait' });
  let count = 0;
  const order = async (way, key, send) => {
    const id = `${name}:${++count}`;
    const probe = { id, sender: name, key, count };
    const value = { ...probe, isBad: count % 23 === 0, note: 'compressible '.repeat(count % 2 ? 100 : 0) };
    const result = await send(value, { key, tag: way, headers: { order: id } }).then(
      ({ partition, offset } = {}) => ({ place: offset === undefined ? undefined : { partition, offset } }),
      (error) => ({ error: `${error.code}: ${error.message}` }),
    );
    process.send({ type: 'order', way, ...probe, ...result });
  };
  const plain = (value, fields) => producer.send('orders', value, fields);
  const delayed = (value, fields) => plain(value, { ...fields, delayMs: 300 });
  const transactional = (value, fields) =>
    producer.transaction((tx) => void tx.send('orders', value, fields));

  const unsettled = new Set();
  let isStopped = false;
  void stopped.then(() => (isStopped = true));
  for (let round = 0; !isStopped; round++) {
    const orders = [order('plain', `key-${round % 7}`, plain), order('plain', undefined, plain)];
    if (round % 4 === 0) orders.push(order('delayed', undefined, delayed));
    if (round % 4 === 2) orders.push(order('transactional', undefined, transactional));
    const sent = Promise.all(orders).then(() => unsettled.delete(sent));
    unsettled.add(sent);
    await sleep(40);
    // A slow machine gets fewer orders, so that none waits until it times out.
    if (unsettled.size > 25) await Promise.race(unsettled);
  }
  await Promise.all(unsettled);
  await producer.close();
}

/** Consumes and produces: each order becomes exactly one invoice, or one dead letter. */
async function billing() {
  const producer = await createProducer(options);
  const consumer = await createConsumer({ ...options, group: 'billing' });
  const bill = async (messages) => {
    if (messages.some(({ value }) => value.isBad)) throw new NonRetriableError('No such customer.');
    await producer.transaction((tx) => {
      for (const message of messages) {
        const { value, key, tag, headers } = message;
        tx.ack(message);
        tx.send('invoices', { id: value.id }, { key, tag, headers });
      }
    });
    process.send({ type: 'billed' });
  };
  await consumer.subscribeBatches('orders', bill, { retry: { backoffMs: 20 } });
  await stopped;
  await consumer.close();
  await producer.close();
}

async function archive() {
  const consumer = await createConsumer({ ...options, group: 'archive' });
  consumer.on('gap', (gap) => process.send({ type: 'gap', ...gap }));
  await consumer.subscribe(['invoices', 'billing.dead-letters'], ({ topic, value, key, tag, headers }) => {
    process.send({ type: 'archived', topic, id: value.id, key, tag, order: headers.order });
  });
  await stopped;
  await consumer.close();
}

await { shop, billing, archive }[role]();
process.send({ type: 'closed' }, () => process.disconnect());
