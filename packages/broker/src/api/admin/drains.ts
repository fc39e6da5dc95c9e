import { MetaqError } from '@metaq/common/protocol';
import {
  codecs,
  type DrainNode,
  isRefused,
  paths,
  type Registry,
  repeatIfLost,
  updateNode,
} from '@metaq/common/zookeeper';

export interface DrainChange {
  brokerId: number;
  isDraining: boolean;
  acceptsLoss?: boolean;
  wantsRecount?: boolean;
}

/** Starts or cancels a drain by writing its node, which only brokers may do. The drained broker does the work. */
export async function setDrain(registry: Registry, change: DrainChange): Promise<void> {
  const { brokerId, isDraining, acceptsLoss, wantsRecount } = change;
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
  await updateNode(registry, path, codecs.drain, (current) => {
    const fresh = { isDone: false, waitingFor: [], acceptsLoss: acceptsLoss || current?.acceptsLoss };
    if (!current || (acceptsLoss && !current.acceptsLoss && !current.isDone)) return fresh;
    return wantsRecount && isUp && mayCountFewer(current) ? fresh : undefined;
  });
}

/** Unread messages may have been read since they were counted. A drain that release 0.1.0 finished has no count. */
function mayCountFewer({ isDone, leaving }: DrainNode): boolean {
  return leaving ? leaving.unread > 0 : isDone;
}
