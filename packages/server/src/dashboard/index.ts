/** The types that the page shares with its routes. */
export type { DiagnosedPartition, LagCause, LagFinding } from '@metaq/admin/lag';
export type { LetterState } from '@metaq/admin/letter-counter';
export type { Staleness } from '../lookout/paced.ts';
export type { ClusterPulse } from '../lookout/pulse-history.ts';
export type { WatchedTopic } from '../lookout/topic-trends.ts';
export type { LettersOverview, LettersView } from './dead-letters.ts';
export type {
  BrokerView,
  GroupDetail,
  GroupView,
  Overview,
  TopicGroups,
  TopicView,
  VitalsView,
} from './overview.ts';
export type { Destination, Viewer } from './viewer.ts';
