/** The types that the page shares with its routes. */
export type { DiagnosedPartition, LagCause, LagFinding } from '@metaq/admin/lag';
export type { LetterState } from '@metaq/admin/letter-counter';
export type { Staleness } from '../monitor/throttled-query.ts';
export type { WatchedTopic } from '../monitor/topic-trends.ts';
export type { ClusterSample } from '../monitor/traffic-history.ts';
export type { LettersOverview, LettersView } from './dead-letters.ts';
export type {
  BrokerView,
  GroupDetail,
  GroupView,
  Overview,
  StatsView,
  TopicGroups,
  TopicView,
} from './overview.ts';
export type { Destination, Viewer } from './viewer.ts';
