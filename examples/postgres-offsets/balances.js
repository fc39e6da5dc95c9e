// Adds each payment to its account's balance, exactly once however often this program is killed.
//
//   DATABASE_URL=postgresql://localhost/shop node examples/postgres-offsets/balances.js
import { createConsumer } from 'metaq';
import pg from 'pg';
import { inTransaction, OFFSETS_TABLE, postgresOffsetStore } from './offsets.js';

const group = 'balances';
const pool = new pg.Pool({
  connectionString: process.env.DATABASE_URL,
  // Frees the row lock of an owner that froze inside a transaction, which the next owner is waiting for.
  idle_in_transaction_session_timeout: 10_000,
});
pool.on('error', (error) => console.error(`An idle connection broke: ${error.message}`));

// The lock keeps two copies that start together from both creating the tables.
await pool.query(`
  SELECT pg_advisory_xact_lock(1);
  ${OFFSETS_TABLE};
  CREATE TABLE IF NOT EXISTS balances (account text PRIMARY KEY, cents bigint NOT NULL)`);

function addPayment(client, { value: { account, cents } }) {
  return client.query(
    'INSERT INTO balances VALUES ($1, $2) ON CONFLICT (account) DO UPDATE SET cents = balances.cents + $2',
    [account, cents],
  );
}

const consumer = await createConsumer({ group, offsetStore: postgresOffsetStore(pool) });
for (const signal of ['SIGINT', 'SIGTERM'])
  process.once(signal, () => consumer.close().then(() => pool.end()));
await consumer.subscribe('payments', inTransaction(pool, group, addPayment));
