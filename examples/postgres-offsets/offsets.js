// Keeps a group's offsets in PostgreSQL, in the same transaction as the work, so each message takes effect once.

export const OFFSETS_TABLE = `
  CREATE TABLE IF NOT EXISTS metaq_offsets (
    group_name  text   NOT NULL,
    topic       text   NOT NULL,
    partition   text   NOT NULL,
    epoch       bigint NOT NULL,
    next_offset bigint,
    PRIMARY KEY (group_name, topic, partition)
  )`;

/** Raises the epoch. If a former owner is in a transaction, this waits for its row lock and so sees its offset. */
const CLAIM = `
  INSERT INTO metaq_offsets AS stored (group_name, topic, partition, epoch) VALUES ($1, $2, $3, $4)
  ON CONFLICT (group_name, topic, partition) DO UPDATE SET epoch = $4 WHERE stored.epoch <= $4
  RETURNING next_offset`;

const OWN_ROW = 'group_name = $1 AND topic = $2 AND partition = $3 AND epoch = $4';
const LOCK = `SELECT next_offset FROM metaq_offsets WHERE ${OWN_ROW} FOR UPDATE`;
const ADVANCE = `UPDATE metaq_offsets SET next_offset = $5 WHERE ${OWN_ROW}`;

/** The `offsetStore`. It has no `commit`, since the handler stores the offset. */
export function postgresOffsetStore(pool) {
  return {
    async claim(group, topic, partition, epoch) {
      return offsetIn(await pool.query(CLAIM, [group, topic, partition, epoch]));
    },
  };
}

/** Makes a handler of `work(client, message)`, whose queries commit together with the message's offset. */
export function inTransaction(pool, group, work) {
  return async (message, { epoch }) => {
    const row = [group, message.topic, message.partition, epoch];
    const client = await pool.connect();
    // A connection that breaks fails its next query. Without a listener it would also end the process.
    const ignore = () => {};
    client.on('error', ignore);
    try {
      await client.query('BEGIN');
      const nextOffset = offsetIn(await client.query(LOCK, row)) ?? 0;
      // Otherwise an earlier attempt did commit, and only its reply was lost.
      if (nextOffset <= message.offset) {
        await work(client, message);
        await client.query(ADVANCE, [...row, message.offset + 1]);
      }
      await client.query('COMMIT');
      client.off('error', ignore).release();
    } catch (error) {
      // Closing the connection rolls back, whatever state it is in.
      client.release(true);
      throw error;
    }
  };
}

function offsetIn({ rows: [row] }) {
  if (!row) throw new Error('A later owner has claimed this partition.');
  // pg gives a bigint as text.
  return row.next_offset === null ? undefined : Number(row.next_offset);
}
