import type { Logger } from '@metaq/common/protocol';
import type { Registry } from '@metaq/common/zookeeper';
import type { Clock } from '../clock.ts';
import type { ClusterView } from '../cluster/cluster-view.ts';
import type { SystemSettings } from '../config/index.ts';
import type { Replication } from '../replication/replication.ts';
import type { Staging } from '../staging/staging.ts';
import type { BrokerCounters } from '../stats/counters.ts';
import type { HostedTopicSync } from '../topics/hosted-topic-sync.ts';
import type { HostedTopics } from '../topics/hosted-topics.ts';
import type { RequestErrorMapper } from './request-error-mapper.ts';

/** The classes of the API share these components of the broker, which creates and stops them. */
export interface ApiOptions {
  settings: SystemSettings;
  clock: Clock;
  logger: Logger;
  counters: BrokerCounters;
  registry: Registry;
  cluster: ClusterView;
  topics: HostedTopics;
  listing: HostedTopicSync;
  replication: Replication;
  staging: Staging;
  errors: RequestErrorMapper;
}
