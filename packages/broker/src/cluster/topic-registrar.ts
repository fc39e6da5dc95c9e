import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs, type Logger, messageOf } from '@metaq/common/protocol';
import type { Registry, Session } from '@metaq/common/zookeeper';
import type { LeaderEpoch } from '../replication/leader-epoch.ts';
import type { Replication } from '../replication/replication.ts';
import type { TopicListing } from '../topics/topic-listing.ts';

/** Keeps a leader's topics listed in the registry, through any number of leader epochs and ZooKeeper sessions. */
export class TopicRegistrar {
  /** Resolves when they have first been listed. */
  readonly listed: Promise<void>;
  readonly #registry: Registry;
  readonly #replication: Replication;
  readonly #listing: TopicListing;
  readonly #logger: Logger;
  #leaderEpoch: LeaderEpoch | undefined;
  /** The session in which this leader epoch's topics are listed, or are being. */
  #session: Session | undefined;
  #onListed: () => void = () => {};

  constructor(registry: Registry, replication: Replication, listing: TopicListing, logger: Logger) {
    this.#registry = registry;
    this.#replication = replication;
    this.#listing = listing;
    this.#logger = logger;
    this.listed = new Promise((resolve) => {
      this.#onListed = resolve;
    });
    replication.on('leading', (leaderEpoch) => {
      this.#leaderEpoch = leaderEpoch;
      this.#session = undefined;
      leaderEpoch.signal.addEventListener('abort', () => listing.withdraw());
      this.#review();
    });
    replication.on('setRead', () => this.#review());
  }

  #review(): void {
    const { session } = this.#registry;
    if (
      !this.#leaderEpoch ||
      !session ||
      session === this.#session ||
      this.#replication.setSnapshot?.nodeOwner !== 'us'
    )
      return;
    this.#session = session;
    void this.#list(session, AbortSignal.any([session.signal, this.#leaderEpoch.signal]));
  }

  async #list(session: Session, signal: AbortSignal): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        await this.#listing.listAll(session);
        this.#onListed();
        return;
      } catch (error) {
        if (signal.aborted) return;
        this.#logger.warn(
          {},
          `Could not list the topics in ZooKeeper, and will try again. ${messageOf(error)}`,
        );
        await sleep(backoffMs(failures, 100, 10_000), undefined, { signal }).catch(() => {});
      }
    }
  }
}
