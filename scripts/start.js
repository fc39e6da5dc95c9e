// `npm start`: from a fresh clone to a running cluster.
import { buildIfStale } from './build-if-stale.js';
import { installIfStale } from './install-if-stale.js';

installIfStale();
await buildIfStale();
await import('../dist/install-zookeeper.js').catch((error) => {
  console.error(error.message);
  process.exit(1);
});
process.argv.splice(2, 0, 'dev', '--demo');
await import('../dist/cli.js');
