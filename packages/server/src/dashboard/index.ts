/** The types that the page shares with its routes. */
export type { Staleness } from '../lookout/paced.ts';
export type { WatchedTopic } from '../lookout/topic-trends.ts';
export type { Cause, DiagnosedPartition, Finding } from './diagnosis.ts';
export type { BrokerView, GroupDetail, GroupView, Overview, VitalsView } from './overview.ts';
