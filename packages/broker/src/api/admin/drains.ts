import { MetaqError, type RequestOf } from '@metaq/common/protocol';
import { codecs, type DrainNode, isRefused, paths, repeatIfLost, updateNode } from '@metaq/common/zookeeper';
import type { Service } from '../service.ts';

/** Any leader writes the node, which only brokers may. The broker that it names does the work. */
export async function setDrain(
  { registry }: Service,
  { brokerId, isDraining, acceptsLoss, wantsRecount }: RequestOf<'setDrain'>,
): Promise<void> {
  const path = paths.drain(brokerId);
  if (!isDraining) {
    return repeatIfLost(() => registry.remove(path)).catch((error) => {
      if (!isRefused(error, 'no-node')) throw error;
    });
  }
  const [, set, isUp] = await Promise.all([
    registry.sync(),
    registry.read(paths.replicaSet(brokerId)),
    registry.read(paths.broker(brokerId)),
  ]);
  if (!set) throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${brokerId}.`);
  await registry.ensure(paths.drains);
  await updateNode(registry, path, codecs.drain, (standing) => {
    const fresh = { isDone: false, waitingFor: [], acceptsLoss: acceptsLoss || standing?.acceptsLoss };
    if (!standing || (acceptsLoss && !standing.acceptsLoss && !standing.isDone)) return fresh;
    return wantsRecount && isUp && mayCountFewer(standing) ? fresh : undefined;
  });
}

/** Unread messages may have been read since they were counted. A drain that release 0.1.0 finished has no count. */
function mayCountFewer({ isDone, leaving }: DrainNode): boolean {
  return leaving ? leaving.unread > 0 : isDone;
}
