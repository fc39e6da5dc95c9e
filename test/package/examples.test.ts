import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { type Cluster, startCluster } from '@metaq/testing';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { CHECKOUT, runCommand, startProgram } from '../support/command.ts';
import { openProducer } from '../support/producers.ts';
import { range, watchTopics } from '../support/staging.ts';

let cluster: Cluster;
let env: NodeJS.ProcessEnv;

beforeAll(async () => {
  cluster = await startCluster({ settings: { system: { numPartitions: 2 } } });
  env = { ...process.env, METAQ_ZOOKEEPER: cluster.zookeeper };
});
afterAll(() => cluster.close());

function startExample(name, variables = {}) {
  return startProgram(join(CHECKOUT, 'examples', name), [], { env: { ...env, ...variables } });
}

async function stop({ child, ended }) {
  child.kill('SIGTERM');
  expect(await ended).toMatchObject({ status: 0 });
}

/** It fails the first charge of order 0, and declines the customer `broke` until told otherwise. */
async function startPayments({ onTestFinished }) {
  const payments = { url: '', charged: [], declined: 'broke' };
  let hasFaltered = false;
  const server = createServer(async (request, response) => {
    const { account } = await json(request);
    const id = request.headers['idempotency-key'];
    if (account === payments.declined) response.statusCode = 402;
    else if (id === 'order-0' && !hasFaltered) [response.statusCode, hasFaltered] = [503, true];
    else payments.charged.push(id);
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  payments.url = `http://127.0.0.1:${server.address().port}`;
  return payments;
}

test.concurrent('orders are taken, charged and invoiced', async (context) => {
  const payments = await startPayments(context);
  const service = startExample('order-service.js', { PORT: '0' });
  const billing = startExample('billing.js', { PAYMENTS_URL: payments.url });
  const pipeline = startExample('invoice-pipeline.js');
  const [, port] = await service.shows(/port (\d+)/);
  const post = async (body) => (await fetch(`http://localhost:${port}`, { method: 'POST', body })).status;

  expect(await post('{')).toBe(400);
  for (const [id, customer] of ['acme', 'broke', 'acme'].entries())
    expect(await post(JSON.stringify({ id, customer, total: 10 }))).toBe(201);
  await stop(service);

  await billing.shows(/Gave up on order-1\. The charge was declined/);
  await billing.shows(/Charged order-2/);
  payments.declined = undefined;
  await runCommand(['groups', 'redrive', 'billing', '--execute'], { env });
  await billing.shows(/Charged order-1/);
  await stop(billing);
  expect(payments.charged).toEqual(['order-0', 'order-2', 'order-1']);

  const invoices = await watchTopics(context, cluster.zookeeper, 'invoices');
  await invoices.reaches(3);
  await stop(pipeline);
  const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper });
  expect((await invoices.settled(producer)).map(({ order }) => order).sort()).toEqual([0, 1, 2]);
});

test.concurrent('the log shipper sends every line in order, and stops while its input is open', async () => {
  const lines = range(20_000)
    .map((number) => `line ${number}\n`)
    .join('');
  const shipper = startExample('log-shipper.js');
  shipper.child.stdin.write(lines);
  expect((await runCommand(['consume', 'logs', '--max', '20000'], { env })).stdout).toBe(lines);
  await stop(shipper);
});
