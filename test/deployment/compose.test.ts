import { execFile, spawnSync } from 'node:child_process';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { promisify } from 'node:util';
import { parseConnectString } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { CHECKOUT, scratchFolder } from '../support/command.ts';
import { IP } from '../support/iproute.ts';
import { freshRoot } from '../support/zookeeper.ts';

/** Whatever runs in them ends with their first process. */
const NAMESPACES = ['--map-root-user', '--net', '--pid', '--mount-proc', '--kill-child'];
/** Only Linux has them, and some distributions keep them from users. */
const hasNamespaces = spawnSync('unshare', [...NAMESPACES, 'true']).status === 0;

test.skipIf(!hasNamespaces).for([
  ['docker-compose.yml', '2 processes served 8 partitions.'],
  ['docker-compose.replicated.yml', '3 processes served 4 partitions.'],
])('with %s, the host and every HTTP port reach every broker', async ([file, summary], context) => {
  const folder = scratchFolder();
  const { servers, root } = parseConnectString(freshRoot());
  const socket = join(folder, 'zookeeper');
  const relay = createServer((client) =>
    pipeline(client, connect({ ...servers[0], noDelay: true }), client, () => {}),
  ).listen(socket);
  context.onTestFinished(() => void relay.close());

  const program = [process.execPath, join(CHECKOUT, 'test/hosts/compose.js'), file, folder, socket, root];
  const running = promisify(execFile)('unshare', [...NAMESPACES, ...program], {
    env: { ...process.env, PATH: `${join(IP.path(), '..')}:${process.env.PATH}` },
  });
  context.onTestFinished(() => void running.child.stdin.destroy());
  expect((await running).stdout.trim()).toBe(summary);
});
