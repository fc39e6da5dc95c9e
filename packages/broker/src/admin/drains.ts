import { MetaqError, type RequestOf } from '@metaq/common/protocol';
import { codecs, isRefused, paths, repeatIfLost, updateNode } from '@metaq/common/registry';
import type { Service } from '../network/service.ts';

/** Any leader writes the node, which only brokers may. The broker that it names does the work. */
export async function setDrain(
  { registry }: Service,
  { brokerId, isDraining }: RequestOf<'setDrain'>,
): Promise<void> {
  const path = paths.drain(brokerId);
  if (!isDraining) {
    return repeatIfLost(() => registry.remove(path)).catch((error) => {
      if (!isRefused(error, 'no-node')) throw error;
    });
  }
  const [, set] = await Promise.all([registry.sync(), registry.read(paths.replicaSet(brokerId))]);
  if (!set) throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${brokerId}.`);
  await registry.ensure(paths.drains);
  await updateNode(registry, path, codecs.drain, (standing) =>
    standing ? undefined : { isDone: false, waitingFor: [] },
  );
}
