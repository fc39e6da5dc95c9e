import type { Cluster } from '@metaq/common/client';
import type { BufferPool } from '@metaq/common/protocol';
import type { BrokerSender } from './batching/broker-sender.ts';
import type { DirectCluster } from './direct/direct-cluster.ts';
import type { ProducerSettings } from './options.ts';
import type { Deadlines } from './settling/deadlines.ts';
import type { Ledger } from './settling/ledger.ts';
import type { MessageIds } from './settling/message-ids.ts';

/** What all the topics, partitions and batches of one producer share. */
export interface Context {
  readonly settings: ProducerSettings;
  readonly cluster: Cluster | DirectCluster;
  readonly ledger: Ledger;
  readonly deadlines: Deadlines;
  readonly ids: MessageIds;
  readonly buffers: BufferPool;
  /** Whether these are delayed messages. They have routers and queues, and so sequences, of their own. */
  readonly isDelayed: boolean;
  /** By broker id. */
  readonly senders: Map<number, BrokerSender>;
}
