// `npm run hosts`: runs test/hosts with a network, mounts and processes of its own, which all end when it does.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { buildIfStale } from './build-if-stale.js';
import { installIfStale } from './install-if-stale.js';
import { ROOT } from './run.js';

if (process.platform !== 'linux' || process.getuid() !== 0) {
  console.error(
    'This needs root on Linux, with iproute2, util-linux, OpenSSL 3, curl and an installed ZooKeeper.',
  );
  process.exit(2);
}
installIfStale();
await buildIfStale();

const { METAQ_LOCAL_ZOOKEEPER: _outOfReach, ...env } = process.env;
const namespaces = ['--net', '--pid', '--mount-proc', '--kill-child'];
const main = [process.execPath, join(ROOT, 'test/hosts/main.js')];
process.exitCode = spawnSync('unshare', [...namespaces, ...main], { env, stdio: 'inherit' }).status ?? 1;
