import type { LinkState } from '@metaq/common/client';
import type { BufferPool, MetaqError, Partition } from '@metaq/common/protocol';
import type { TransactionLabel } from '@metaq/common/records';
import type { ProducerSettings } from '../options.ts';
import type { DeliveryTimeouts } from './results/delivery-timeouts.ts';
import type { MessageIdGenerator } from './results/message-id-generator.ts';
import type { PendingSends, SettledListener } from './results/pending-sends.ts';

/** All kinds go through the same code, but each has its own routers and queues, and so its own sequence numbers. */
export type MessageKind = 'plain' | 'delayed' | 'transactional';

/** What partition queues need to know about the brokers. */
export interface BrokerLinks {
  link(brokerId: number): LinkState;
  /** Whether another replica could take over from the broker's leader. */
  hasStandby(brokerId: number): boolean;
  /** Whether the producer has just lost its connection to the broker, and expects to find it at another address. */
  isSearchingFor(brokerId: number): boolean;
}

/** The objects that all of a producer's queues and batches share, and the kind of message that these ones carry. */
export interface BatchingContext {
  readonly kind: MessageKind;
  readonly settings: ProducerSettings;
  readonly cluster: BrokerLinks;
  readonly pending: PendingSends;
  readonly deadlines: DeliveryTimeouts;
  readonly ids: MessageIdGenerator;
  readonly buffers: BufferPool;
}

/** The transaction that a message or a batch belongs to. A batch never mixes transactions. */
export interface BatchTransaction extends SettledListener {
  /** Once the transaction is aborted, this is the error with which its unsettled messages fail. */
  readonly failure: MetaqError | undefined;
  /** Returns the next batch number. A broker releases a transaction's batches in the order of these numbers. */
  nextPart(): number;
  /** Records that the broker may hold a batch from now on, and returns the label for that batch's header. */
  onSending(brokerId: number, part: number): TransactionLabel;
  onStaged(partition: Partition): void;
}
