import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Cluster, type ClusterOptions, startCluster } from '@metaq/testing';
import { afterAll, beforeAll } from 'vitest';
import { scratchFolder } from '../support/command.ts';
import type { DriverSettings } from './driver.ts';

/** Runs a cluster for the tests of one file. Kafka's clients are given only its last replica, which may be a follower. */
export function useCluster(options: ClusterOptions) {
  const target = {} as { cluster: Cluster; connection: DriverSettings };
  beforeAll(async () => {
    target.cluster = await startCluster(options);
    target.connection = { BOOTSTRAP: `127.0.0.1:${target.cluster.brokers.at(-1).kafkaPort}` };
    const { tls, auth } = target.cluster.clientOptions;
    if (!auth) return;
    const CA_FILE = join(scratchFolder(), 'ca.pem');
    writeFileSync(CA_FILE, tls.ca);
    Object.assign(target.connection, { CA_FILE, LOGIN: auth.user, PASSWORD: auth.password });
  });
  afterAll(() => target.cluster?.close());
  return target;
}
