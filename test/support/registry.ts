import { Registry, type RegistryOptions } from '@metaq/common/zookeeper';
import { type TestContext, vi } from 'vitest';
import { freshRoot, proxyZooKeeper } from './zookeeper.ts';

const EVENTS = ['session', 'connected', 'disconnected', 'lapsed', 'renewed', 'ended'] as const;

export function until(check: () => unknown) {
  return vi.waitFor(check, { timeout: 60_000, interval: 10 });
}

/** A registry that closes with the test. */
export async function openRegistry({ onTestFinished }: TestContext, options: RegistryOptions) {
  const registry = await Registry.connect({ sessionTimeoutMs: 20_000, connectTimeoutMs: 30_000, ...options });
  onTestFinished(() => registry.close());
  return registry;
}

export function recordEvents(registry: Registry) {
  const events: string[] = [];
  for (const event of EVENTS) registry.on(event, () => events.push(event));
  return events;
}

/** Two registries on one new root: `registry` behind a fault proxy, and `other` with a sound link. */
export async function registryPair(context: TestContext, options: Partial<RegistryOptions> = {}) {
  const root = options.zookeeper ?? freshRoot();
  const { proxy, zookeeper } = await proxyZooKeeper(root);
  context.onTestFinished(() => proxy.close());
  const other = await openRegistry(context, { zookeeper: root });
  await other.ensure('/');
  const registry = await openRegistry(context, { ...options, zookeeper });
  return { registry, other, proxy, events: recordEvents(registry) };
}
