// `npm run chaos`: builds test/chaos, whose clients and brokers are the built package, and runs it.
import { readdirSync } from 'node:fs';
import { join, parse } from 'node:path';
import { buildIfStale } from './build-if-stale.js';
import { installIfStale } from './install-if-stale.js';
import { ROOT } from './run.js';

installIfStale();
await buildIfStale();

const cwd = join(ROOT, 'test/chaos');
const clients = readdirSync(join(cwd, 'clients')).map((file) => [
  `clients/${parse(file).name}`,
  `clients/${file}`,
]);
// Other packages stay outside, but for the helpers with which the bundler lowers `await using`.
const BUILT = /^@metaq\/(producer|consumer|admin|testing)$/;
const { build } = await import('tsdown');
await build({
  cwd,
  config: false,
  entry: { main: 'main.ts', ...Object.fromEntries(clients) },
  deps: { neverBundle: [BUILT, /^(?![./]|@metaq\/|.?@oxc-project|clients\/|main\.ts)/] },
  outputOptions: { paths: (id) => id.replace(BUILT, 'metaq/$1') },
  copy: ['../support/movable-clock.js', 'KafkaClient.java'],
  target: 'node20.19',
  dts: false,
  logLevel: 'warn',
});
await import('../test/chaos/dist/main.mjs');
