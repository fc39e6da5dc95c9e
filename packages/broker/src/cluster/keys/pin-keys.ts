import { checkName, type KeyLayout, MetaqError, quote } from '@metaq/common/protocol';
import { codecs, paths, type Registry, repeatIfLost, updateNode } from '@metaq/common/zookeeper';
import { firstLayout } from './layout-changes.ts';

/** Returns a topic's key layout. The first call creates it over the live brokers, so that every key can be written. */
export async function pinKeys(registry: Registry, name: string): Promise<KeyLayout> {
  checkName('topic', name);
  const live = new Set(await repeatIfLost(() => registry.children(paths.brokerIds)));
  const pinned = await updateNode(registry, paths.topic(name), codecs.topic, (node) => {
    if (!node) throw new MetaqError('UNKNOWN_TOPIC', `There is no topic ${quote(name)}.`);
    if (node.numbering?.isFixed) {
      const text = `Topic ${quote(name)} is fixed, and this client cannot route its keys. Upgrade metaq in the producer.`;
      throw new MetaqError('UNSUPPORTED_VERSION', text);
    }
    if (node.keys) return undefined;
    const keys = firstLayout(node, live);
    if (keys) return { ...node, keys };
    throw new MetaqError(
      'BROKER_UNAVAILABLE',
      `No registered broker takes messages for topic ${quote(name)}.`,
    );
  });
  return pinned?.value.keys as KeyLayout;
}
