import type { BufferPool, Logger, MetaqError, ReplicaStats } from '@metaq/common/protocol';
import type { Registry } from '@metaq/common/zookeeper';
import type { Clock } from '../clock.ts';
import type { TailLossDetector } from '../cluster/tail-loss-detector.ts';
import type { SystemSettings } from '../config/index.ts';
import type { Reloader } from '../config/reload.ts';
import type { Replication } from '../replication/replication.ts';
import type { Security } from '../security/security.ts';
import type { Staging } from '../staging/staging.ts';
import type { Counters } from '../stats/counters.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { TopicListing } from '../topics/topic-listing.ts';

/** What requests need of the broker. */
export interface Service {
  readonly settings: SystemSettings;
  readonly clusterId: string;
  readonly storageId: string;
  readonly clock: Clock;
  readonly registry: Registry;
  readonly topics: HostedTopics;
  readonly listing: TopicListing;
  readonly replication: Replication;
  readonly staging: Staging;
  /** Present after an unclean stop. */
  readonly tailLossDetector: TailLossDetector | undefined;
  readonly reloader: Reloader;
  readonly security: Security;
  readonly pool: BufferPool;
  readonly logger: Logger;
  readonly counters: Counters;
  vitals(): Promise<ReplicaStats>;
  /** Counts a refusal, and gives a failure as it is. Anything else is a bug: it is logged, and the client is told no more. */
  asFailure(error: unknown): MetaqError;
}
