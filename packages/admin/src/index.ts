export type { ClientOptions, CloseOptions, Health, HealthProblem } from '@metaq/common/client';
export { type ErrorCode, type Logger, MetaqError, type Partition } from '@metaq/common/protocol';
export { type Admin, createAdmin } from './admin.ts';
export type { BrokerInfo, ReplicaInfo } from './brokers.ts';
export type { DrainOptions, DrainStatus } from './drain.ts';
export type { GroupDescription, GroupInfo, GroupMember, GroupPartition, GroupTopic } from './groups.ts';
export type { RedriveOptions, RedrivePartition, RedriveResult } from './redrive.ts';
export type { PartitionInfo, TopicDescription, TopicInfo } from './topics.ts';
