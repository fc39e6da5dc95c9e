import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { paths } from '@metaq/common/zookeeper';
import pg from 'pg';
import { afterAll, beforeAll, expect, test } from 'vitest';
import {
  inTransaction,
  OFFSETS_TABLE,
  postgresOffsetStore,
} from '../../examples/postgres-offsets/offsets.js';
import { ownCluster, topicScene } from '../support/consumers.ts';
import { startPostgres } from '../support/postgres.ts';
import { until } from '../support/registry.ts';

let postgres: Awaited<ReturnType<typeof startPostgres>>;
let pool: pg.Pool;
beforeAll(async () => {
  postgres = await startPostgres();
  pool = new pg.Pool({ connectionString: postgres.url }).on('error', () => {});
  await pool.query(`${OFFSETS_TABLE}; CREATE TABLE done (at integer)`);
});
afterAll(async () => {
  await pool?.end();
  await postgres?.close();
});

const numberFrom = async (query) => Number(Object.values((await pool.query(query)).rows[0])[0]);

test('the example adds each payment once, though it is killed in mid-stream', async (context) => {
  const { zookeeper } = await ownCluster(context, { brokers: 1, settings: { system: { numPartitions: 2 } } });
  const { producer, registry } = await topicScene(context, zookeeper, 'payments');
  const pay = (count) =>
    producer.sendBatch(
      'payments',
      Array.from({ length: count }, (_, index) => ({ value: { account: `a${index % 7}`, cents: 1 } })),
    );
  const start = () => {
    const env = { ...process.env, METAQ_ZOOKEEPER: zookeeper, DATABASE_URL: postgres.url };
    const child = spawn(process.execPath, ['examples/postgres-offsets/balances.js'], {
      env,
      stdio: 'inherit',
    });
    context.onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  };
  const paid = () => numberFrom('SELECT sum(cents) FROM balances');

  await pay(600);
  const first = start();
  await until(async () => expect(await paid()).toBeGreaterThan(50));
  first.kill('SIGKILL');
  await pay(100);
  const second = start();
  await until(async () => {
    const copies = await Promise.all(
      ['0-0', '0-1'].map((partition) => registry.read(paths.offset('balances', 'payments', partition))),
    );
    expect(copies.map((node) => node?.data)).toEqual(['350', '350']);
  });
  expect(await paid()).toBe(700);
  second.kill('SIGTERM');
  expect(await once(second, 'exit')).toEqual([0, null]);
});

test('a former owner is fenced, a repeat does nothing, and failed work leaves no offset', async () => {
  const store = postgresOffsetStore(pool);
  const handle = inTransaction(pool, 'g', async (client, { offset, value }) => {
    await client.query('INSERT INTO done VALUES ($1)', [offset]);
    if (value) throw value;
  });
  const at = (offset, value?) => ({ topic: 't', partition: '0-0', offset, value });

  expect(await store.claim('g', 't', '0-0', 1)).toBeUndefined();
  await handle(at(0), { epoch: 1 });
  await handle(at(0), { epoch: 1 });
  await expect(handle(at(1, new Error('no')), { epoch: 1 })).rejects.toThrow('no');
  expect(await store.claim('g', 't', '0-0', 2)).toBe(1);
  await expect(handle(at(1), { epoch: 1 })).rejects.toThrow('later owner');
  await expect(store.claim('g', 't', '0-0', 1)).rejects.toThrow('later owner');
  expect(await numberFrom('SELECT count(*) FROM done')).toBe(1);
});
