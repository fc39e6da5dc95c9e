import { buildIfStale } from '../../scripts/build-if-stale.js';
import { installKafka } from '../support/apache-kafka.ts';
import { shareZooKeeper } from '../support/global-setup.ts';
import { KCAT } from '../support/kcat.ts';
import { CLIENTS } from './clients.ts';

/** Installs one thing at a time, because the system's package manager cannot run twice at once. */
export default async function setup() {
  await buildIfStale();
  await KCAT.installIfMissing();
  await installKafka();
  for (const client of CLIENTS) await client.install();
  return shareZooKeeper();
}
