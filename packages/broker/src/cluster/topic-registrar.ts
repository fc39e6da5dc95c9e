import { deferred, sleepUnlessAborted } from '@metaq/common/async';
import { backoffMs, type Logger, messageOf } from '@metaq/common/protocol';
import type { Registry, ZooKeeperSession } from '@metaq/common/zookeeper';
import type { Replication } from '../replication/replication.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';

/**
 * Lists the broker's topics in ZooKeeper whenever this replica leads, anew for each leader epoch and each ZooKeeper
 * session. Resolves when they have been listed for the first time.
 */
export function keepTopicsListed(
  registry: Registry,
  replication: Replication,
  listing: HostedTopicSync,
  logger: Logger,
): Promise<void> {
  const firstListing = deferred();
  let listedIn: ZooKeeperSession | undefined;

  async function listIfNeeded(): Promise<void> {
    const { session } = registry;
    const { activeEpoch, setSnapshot } = replication;
    if (!activeEpoch || !session || session === listedIn || setSnapshot?.nodeOwner !== 'us') return;
    listedIn = session;
    const signal = AbortSignal.any([session.signal, activeEpoch.signal]);
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await listing.listAll(session);
        return firstListing.resolve();
      } catch (error) {
        if (signal.aborted) return;
        logger.warn({}, `Could not list the topics in ZooKeeper, and will try again. ${messageOf(error)}`);
        await sleepUnlessAborted(backoffMs(failures, 100, 10_000), { signal });
      }
    }
  }

  replication.on('leading', ({ signal }) => {
    listedIn = undefined;
    signal.addEventListener('abort', () => listing.withdraw());
    void listIfNeeded();
  });
  replication.on('setRead', listIfNeeded);
  return firstListing.promise;
}
