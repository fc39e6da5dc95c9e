import type { Logger } from '@metaq/common/protocol';
import type { Registry } from '@metaq/common/zookeeper';
import type { Clock } from '../clock.ts';
import type { SystemSettings } from '../config/index.ts';
import type { Replication } from '../replication/replication.ts';
import type { Staging } from '../staging/staging.ts';
import type { Counters } from '../stats/counters.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { TopicListing } from '../topics/topic-listing.ts';
import type { RequestErrors } from './request-errors.ts';

/** The classes of the API share these components of the broker, which creates and stops them. */
export interface ApiOptions {
  settings: SystemSettings;
  clock: Clock;
  logger: Logger;
  counters: Counters;
  registry: Registry;
  topics: HostedTopics;
  listing: TopicListing;
  replication: Replication;
  staging: Staging;
  errors: RequestErrors;
}
