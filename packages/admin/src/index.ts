export type { ClientOptions, CloseOptions, Health, HealthProblem } from '@metaq/common/client';
export { type ErrorCode, type Logger, MetaqError, type Partition } from '@metaq/common/protocol';
export type { LeavingMessages } from '@metaq/common/zookeeper';
export type { PlainMessage } from '@metaq/consumer/message-json';
export { type Admin, createAdmin } from './admin.ts';
export type { BrokerRemoval, RemoveBrokerOptions, ReplicaReload, ReplicaRemoval } from './brokers/changes.ts';
export type { BrokerInfo, ReplicaInfo } from './brokers/describe.ts';
export type { DrainOptions, DrainStatus } from './brokers/drain.ts';
export type { Browsed, BrowseOptions } from './browse/browse.ts';
export type {
  OrphanedLetters,
  RedriveCancellation,
  RedriveOptions,
  RedrivePartition,
  RedriveResult,
} from './dead-letters/redrive.ts';
export type { Execution } from './execution.ts';
export type { GroupDeletion, GroupReset, OffsetMove, ResetOptions } from './groups/changes.ts';
export type {
  GroupDescription,
  GroupInfo,
  GroupPartition,
  GroupTopic,
} from './groups/describe.ts';
export type { GroupMember, GroupProtocol } from './groups/members.ts';
export type { GroupDiagnosis } from './lag/diagnose-group.ts';
export type { LagCause, LagFinding } from './lag/index.ts';
export { type Mirror, type MirrorOptions, startMirror } from './mirror.ts';
export type { Point } from './queries/offsets.ts';
export type { TopicChange, TopicDeletion, TopicSettings } from './topics/changes.ts';
export type { BrokerRetention, PartitionInfo, TopicDescription, TopicInfo } from './topics/describe.ts';
export type { TransactionInfo } from './transactions.ts';
