import { paths, type Registry } from '@metaq/common/zookeeper';
import type { LocalBroker } from '@metaq/testing';
import { expect } from 'vitest';
import { until } from './registry.ts';

/** Resolves once every snapshot that was taken before the call is behind. `write` hastens that, by sending a message. */
export async function untilCounterRises(
  registry: Registry,
  replica: LocalBroker,
  write: () => Promise<unknown>,
) {
  const version = async () =>
    (await registry.read(paths.counter(replica.brokerId, replica.replicaId))).version;
  // The first change may come from a raise that was under way.
  for (const _ of ['first', 'second']) {
    const before = await version();
    await write();
    await until(async () => expect(await version()).toBeGreaterThan(before));
  }
}
