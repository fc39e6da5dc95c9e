import type { ClusterView } from '../cluster/cluster-view.ts';
import type { BrokerAdmin } from './admin/broker-admin.ts';
import type { TopicAdmin } from './admin/topic-admin.ts';
import type { FetchOptions } from './fetch.ts';
import type { GroupsApi } from './groups.ts';
import type { MetadataApi } from './metadata.ts';
import type { OffsetsApi } from './offsets.ts';
import type { ProduceApi } from './produce.ts';
import type { RequestErrorMapper } from './request-error-mapper.ts';

/**
 * These are all the operations that a protocol can ask of the broker. To produce and fetch, a protocol gives each connection its own
 * `ConnectionProduceQueue` and `PendingFetches`.
 */
export interface BrokerApi {
  produce: ProduceApi;
  fetch: FetchOptions;
  offsets: OffsetsApi;
  metadata: MetadataApi;
  cluster: ClusterView;
  groups: GroupsApi;
  topics: TopicAdmin;
  brokers: BrokerAdmin;
  errors: RequestErrorMapper;
}
