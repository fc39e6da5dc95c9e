import type { AdminApi } from './admin/admin-api.ts';
import type { FetchOptions } from './fetch.ts';
import type { MetadataApi } from './metadata.ts';
import type { OffsetsApi } from './offsets.ts';
import type { ProduceApi } from './produce.ts';
import type { RequestErrors } from './request-errors.ts';
import type { StatsCollector } from './stats-collector.ts';

/**
 * Everything that a protocol can ask of the broker. To produce and fetch, a protocol gives each connection its own
 * `ProduceQueue` and `PendingFetches`.
 */
export interface BrokerApi {
  produce: ProduceApi;
  fetch: FetchOptions;
  offsets: OffsetsApi;
  metadata: MetadataApi;
  admin: AdminApi;
  stats: StatsCollector;
  errors: RequestErrors;
}
