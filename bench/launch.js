// `npm run bench`: from a fresh clone to the benchmark's first row.
import { existsSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { buildIfStale } from '../scripts/build-if-stale.js';
import { installIfStale } from '../scripts/install-if-stale.js';

installIfStale();
installIfStale('bench');
// As a `file:` dependency, the checkout would have its own dependencies copied into this lockfile.
const link = join(import.meta.dirname, 'node_modules', 'metaq');
if (!existsSync(link)) symlinkSync('../..', link);

await buildIfStale();
const { build } = await import('tsdown');
await build({ cwd: import.meta.dirname, logLevel: 'warn' });
if (!process.argv.includes('--no-install')) await import('../dist/install-zookeeper.js');
await import('./dist/main.js');
