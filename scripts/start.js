// `npm start`: from a fresh clone to a running cluster.
import { join } from 'node:path';
import { buildIfStale } from './build-if-stale.js';
import { installIfStale } from './install-if-stale.js';
import { ROOT } from './run.js';

installIfStale();
await buildIfStale();
await import('../dist/install-zookeeper.js').catch((error) => {
  console.error(error.message);
  process.exit(1);
});

// npm passes a signal on to its shell, and some shells then end without passing it on to us.
const shell = process.ppid;
const watch = setInterval(() => {
  if (process.ppid === shell) return;
  clearInterval(watch);
  process.emit('SIGTERM');
}, 200).unref();

process.argv.splice(1, 1, join(ROOT, 'dist/cli.js'), 'dev', '--demo');
await import('../dist/cli.js');
