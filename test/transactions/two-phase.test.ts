import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { type Cluster, startCluster } from '@metaq/testing';
import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createTables, placeOrder, recover } from '../../examples/postgres-two-phase.js';
import { CHECKOUT, runCommand } from '../support/command.ts';
import { startPostgres } from '../support/postgres.ts';
import { openProducer } from '../support/producers.ts';
import { sorted, watchTopics } from '../support/staging.ts';

let cluster: Cluster;
beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.close());

test("the example's rows and messages agree, wherever its process stops", async (context) => {
  const { zookeeper } = cluster;
  const postgres = await startPostgres();
  context.onTestFinished(() => postgres.close());
  const connect = async () => {
    const client = new pg.Client(postgres.url);
    await client.connect();
    context.onTestFinished(() => client.end());
    return client;
  };
  const db = await connect();
  const { producer } = await openProducer(context, { zookeeper });
  await createTables(db);

  /** Places an order as far as `statement`, and resolves there to the ways to go on. */
  async function stopAt(id, statement, { isRun = false } = {}) {
    const own = await connect();
    const { producer } = await openProducer(context, { zookeeper });
    return new Promise((onStopped) => {
      const query = async (text, values) => {
        if (text !== statement) return own.query(text, values);
        if (isRun) await own.query(text);
        const crash = () => Promise.all([own.end(), producer.close()]);
        await new Promise((goOn) => onStopped({ crash, goOn, placing: () => placing }));
        return own.query(text);
      };
      const placing = placeOrder({ query }, producer, { id, total: 1 }).catch((error) => error);
    });
  }
  await (await stopAt(1, 'BEGIN')).crash();
  await (await stopAt(2, 'COMMIT')).crash();
  await (await stopAt(3, 'COMMIT', { isRun: true })).crash();
  const slow = await stopAt(4, 'BEGIN');
  expect(await producer.prepared()).toHaveLength(4);
  await recover(db, producer);
  slow.goOn();
  expect(await slow.placing()).toBeInstanceOf(Error);
  await expect(placeOrder(db, producer, { id: 3, total: 2 })).rejects.toThrow(/duplicate key/);

  const env = { ...process.env, DATABASE_URL: postgres.url, METAQ_ZOOKEEPER: zookeeper };
  await promisify(execFile)(process.execPath, ['examples/postgres-two-phase.js', '5', '19.5'], {
    cwd: CHECKOUT,
    env,
  });
  const messages = await (await watchTopics(context, zookeeper, 'orders')).settled(producer);
  expect(sorted(messages.map(({ id }) => id))).toEqual([3, 5]);
  expect((await db.query('SELECT id FROM orders ORDER BY id')).rows).toEqual([{ id: 3 }, { id: 5 }]);
  expect(await producer.prepared()).toEqual([]);
});

test('metaq transactions lists and resolves them', async (context) => {
  const { zookeeper } = cluster;
  const { producer } = await openProducer(context, { zookeeper });
  const run = (...args) => runCommand(['transactions', ...args, '--zookeeper', zookeeper]);
  for (const id of ['kept', 'dropped']) {
    const tx = await producer.begin({ id });
    tx.send('resolved', id);
    await tx.prepare();
  }
  const open = await producer.begin({ id: 'open' });
  await open.send('resolved', 'open');
  const [listed, refused] = await Promise.all([run(), run('commit', 'open')]);
  expect(listed.stdout).toMatch(/^kept +prepared .* 1 +0$/m);
  expect([refused.status, refused.stderr]).toEqual([
    1,
    expect.stringContaining('No transaction "open" is prepared'),
  ]);

  const ends = await Promise.all([run('commit', 'kept'), run('abort', 'dropped'), run('abort', 'open')]);
  expect(ends.map(({ status }) => status)).toEqual([0, 0, 0]);
  await expect(open.commit()).rejects.toMatchObject({ outcome: 'not-written' });
  expect(await (await watchTopics(context, zookeeper, 'resolved')).settled(producer)).toEqual(['kept']);
  expect(JSON.parse((await run('--json')).stdout)).toEqual([]);
});
