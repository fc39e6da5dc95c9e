export type { ClientOptions, CloseOptions, Health, HealthProblem } from '@metaq/common/client';
export { type ErrorCode, type Logger, MetaqError, type Partition } from '@metaq/common/protocol';
export type { Encoding } from '@metaq/common/records';
export type { SeekTarget } from './brokers/seek-target.ts';
export type { From } from './brokers/start-offset-resolver.ts';
export { type Consumer, createConsumer } from './consumer.ts';
export type { CircuitBreakerOptions, RetryOptions } from './delivery-options.ts';
export type { ConsumerEvents, DeadLetterEvent, GapEvent, RetryEvent } from './events.ts';
export { fileOffsetStore } from './group/file-offset-store.ts';
export type { OffsetStore } from './group/offset-store.ts';
export type { TagOptions } from './group/options.ts';
export type { Assignment, AssignmentStrategy, Subscriber } from './group/strategies.ts';
export {
  type BatchHandler,
  type Handler,
  type HandlerContext,
  NonRetriableError,
} from './handlers/handler.ts';
export type { Message } from './messages/message.ts';
export type { BatchOptions, ConsumerOptions, MessagesOptions, SubscribeOptions } from './options.ts';
export type { TopicPartition } from './topic-partition.ts';
