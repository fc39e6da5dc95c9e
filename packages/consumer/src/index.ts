export type { ClientOptions, CloseOptions, Health, HealthProblem } from '@metaq/common/client';
export { type ErrorCode, type Logger, MetaqError, type Partition } from '@metaq/common/protocol';
export { type Consumer, createConsumer } from './consumer.ts';
export type { BatchHandler, Handler, HandlerContext } from './delivery/handler-loop.ts';
export type { ConsumerEvents, GapEvent, RetryEvent } from './events.ts';
export type { Message } from './message.ts';
export type { BatchOptions, ConsumerOptions, From } from './options.ts';
export type { TopicPartition } from './topic-partition.ts';
