import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openRegistry, until } from '../../../../test/support/registry.ts';
import { startScript } from '../../../../test/support/script.ts';
import { freshRoot, installedZooKeeper } from '../../../../test/support/zookeeper.ts';

async function temporaryFolder({ onTestFinished }) {
  const folder = await mkdtemp(join(tmpdir(), 'metaq test 数据 $x-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return folder;
}

test.concurrent.for([400, 60_000])(
  'a session timeout of %i ms is granted',
  async (sessionTimeoutMs, context) => {
    const registry = await openRegistry(context, { zookeeper: freshRoot(), sessionTimeoutMs });
    expect(registry.session.timeoutMs).toBe(sessionTimeoutMs);
  },
);

test.concurrent('the server exits with a killed parent, and its data and port can be used again', async (context) => {
  const dataPath = await temporaryFolder(context);
  const { child, nextLine } = await startScript(
    context,
    `import { startZooKeeper } from ${JSON.stringify(join(import.meta.dirname, 'index.ts'))};
    const zookeeper = await startZooKeeper({ exclusive: true, dataPath: ${JSON.stringify(dataPath)} });
    console.log(zookeeper.address);
    process.stdin.resume().on('end', () => zookeeper.close());`,
  );
  const address = await nextLine();
  const port = Number(address.split(':')[1]);
  const registry = await openRegistry(context, { zookeeper: address });
  await registry.create('/kept', 'text');
  await expect(installedZooKeeper({ port })).rejects.toThrow(`${address}, which is in use`);
  await expect(installedZooKeeper({ dataPath })).rejects.toThrow('Another local cluster');

  child.kill('SIGKILL');
  await until(() => expect(registry.connected).toBe(false));
  const again = await until(() => installedZooKeeper({ dataPath, port }));
  context.onTestFinished(() => again.close());
  expect(await registry.read('/kept')).toMatchObject({ data: 'text' });
});

test.concurrent('ZOOKEEPER_HOME comes first, and a server that fails to start says why', async (context) => {
  const home = await temporaryFolder(context);
  await mkdir(join(home, 'bin'));
  await writeFile(join(home, 'bin/zkServer.sh'), '#!/bin/sh\necho "no java for $1" >&2\n', { mode: 0o755 });
  await expect(installedZooKeeper({ env: { ZOOKEEPER_HOME: home } })).rejects.toThrow(
    'no java for start-foreground',
  );
});
