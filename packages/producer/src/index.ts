export type { ClientOptions, CloseOptions, Health, HealthProblem } from '@metaq/common/client';
export {
  type ErrorCode,
  type Logger,
  MetaqError,
  type Outcome,
  type Partition,
} from '@metaq/common/protocol';
export type { Encoding } from '@metaq/common/records';
export { SendBatchError } from './batching/results/recipients.ts';
export type {
  DelayedMessage,
  DelayedSendOptions,
  DeleteOptions,
  OutgoingMessage,
  PartitionSelector,
  SelectorMessage,
  SendOptions,
  SendResult,
  StagedResult,
  TextLike,
} from './message.ts';
export type { ProducerOptions } from './options.ts';
export { createProducer, type Producer } from './producer.ts';
export type { TransactionOptions } from './transactions/open-transactions.ts';
export type { Transaction, TransactionState } from './transactions/transaction.ts';
