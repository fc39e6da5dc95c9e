import { startZooKeeper } from '../../packages/testing/src/zookeeper/index.ts';
import { findInstalled } from '../../packages/testing/src/zookeeper/installed.ts';
import { installCommand, tryInstall } from '../../packages/testing/src/zookeeper/package-manager.ts';
import { buildIfStale } from '../../scripts/build-if-stale.js';
import { CHROMIUM } from './chromium.ts';
import { IP } from './iproute.ts';
import { KCAT } from './kcat.ts';
import { NGINX } from './nginx.ts';
import { POSTGRES } from './postgres.ts';
import { PROMTOOL } from './promtool.ts';

/** Builds the command that tests spawn, and installs the programs that they need. */
export default async function setup() {
  await buildIfStale();
  for (const program of [POSTGRES, CHROMIUM, PROMTOOL, NGINX, KCAT]) await program.installIfMissing();
  if (process.platform === 'linux') await IP.installIfMissing();
  const closeZooKeeper = await shareZooKeeper();
  await installZooKeeperIfMissing();
  return closeZooKeeper;
}

/** Starts the run's one shared ZooKeeper, and returns the function that closes it. The workers inherit its address. */
export async function shareZooKeeper() {
  const before = process.env.METAQ_LOCAL_ZOOKEEPER;
  // It is never restarted, and its syncs would wait behind the tests that fill the same disk.
  const zookeeper = await startZooKeeper({ install: true, settings: { forceSync: 'no' } });
  process.env.METAQ_LOCAL_ZOOKEEPER = zookeeper.address;
  process.env.METAQ_TEST_ZOOKEEPER_SOURCE = zookeeper.source === 'docker' ? 'docker' : '';
  return async () => {
    if (before === undefined) delete process.env.METAQ_LOCAL_ZOOKEEPER;
    else process.env.METAQ_LOCAL_ZOOKEEPER = before;
    await zookeeper.close();
  };
}

/** For the tests that no container can serve. If it fails, only they do. */
async function installZooKeeperIfMissing() {
  const command = findInstalled(process.env) ? undefined : installCommand(process.env);
  if (command === undefined) return;
  console.error(`Some tests need a ZooKeeper outside Docker, and none is installed. Running: ${command}`);
  await tryInstall(command, process.env);
}
