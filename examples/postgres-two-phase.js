// Commits a PostgreSQL row and a message together: after any crash, both exist or neither does.
//
//   DATABASE_URL=postgresql://localhost/shop node examples/postgres-two-phase.js 42 19.50
//
// The message is prepared first. PostgreSQL's commit then decides for both, since it also stores the
// id of metaq's transaction.
import { randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { createProducer } from 'metaq';
import pg from 'pg';

const PREFIX = 'orders:';

export async function createTables(db) {
  await db.query(`
    CREATE TABLE IF NOT EXISTS orders (id integer PRIMARY KEY, total numeric NOT NULL);
    CREATE TABLE IF NOT EXISTS decisions (transaction_id text PRIMARY KEY, committed boolean NOT NULL)`);
}

/** `db` is one connection, not a pool. */
export async function placeOrder(db, producer, order) {
  const tx = await producer.begin({ id: PREFIX + randomUUID() });
  await tx.send('orders', order, { key: String(order.id) });
  await tx.prepare();
  try {
    await db.query('BEGIN');
    await db.query('INSERT INTO decisions VALUES ($1, true)', [tx.id]);
    await db.query('INSERT INTO orders VALUES ($1, $2)', [order.id, order.total]);
    await db.query('COMMIT');
  } catch (error) {
    // A COMMIT whose answer was lost may have happened, so this too has to ask.
    await db.query('ROLLBACK');
    await finish(db, tx);
    throw error;
  }
  await tx.commit();
}

/** Finishes what crashed processes left prepared. It is safe while others are placing orders. */
export async function recover(db, producer) {
  for (const tx of await producer.prepared()) {
    if (!tx.id.startsWith(PREFIX)) continue;
    await finish(db, tx).catch((error) => {
      // Somebody else was quicker, and followed the same row.
      if (error.code !== 'TRANSACTION_ENDED') throw error;
    });
  }
}

/** Finding no row proves nothing, since its writer may be about to commit. Inserting one waits for it, or shuts it out. */
async function finish(db, tx) {
  await db.query('INSERT INTO decisions VALUES ($1, false) ON CONFLICT DO NOTHING', [tx.id]);
  const { rows } = await db.query('SELECT committed FROM decisions WHERE transaction_id = $1', [tx.id]);
  await (rows[0].committed ? tx.commit() : tx.abort());
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [id, total] = process.argv.slice(2).map(Number);
  const db = new pg.Client(process.env.DATABASE_URL);
  await db.connect();
  const producer = await createProducer();
  try {
    await createTables(db);
    await recover(db, producer);
    await placeOrder(db, producer, { id, total });
    console.log(`Order ${id} and its message are committed.`);
  } finally {
    await Promise.all([producer.close(), db.end()]);
  }
}
