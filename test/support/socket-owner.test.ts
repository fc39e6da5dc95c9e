import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, test } from 'vitest';
import { comesFrom } from './socket-owner.ts';

test.runIf(process.platform === 'linux')('a connection is traced to the process that made it', async () => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = connect(server.address().port, '127.0.0.1');
  const [accepted] = await once(server, 'connection');
  const owners = [process.pid, process.ppid, undefined].map((pid) => comesFrom(pid, accepted));
  client.end();
  server.close();
  expect(owners).toEqual([true, false, false]);
});
