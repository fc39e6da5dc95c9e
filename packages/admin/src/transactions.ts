import { type ClusterClient, TransactionCoordinator } from '@metaq/common/client';
import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { readTransactions, repeatIfLost, type TransactionNode } from '@metaq/common/zookeeper';

export interface TransactionInfo {
  id: string;
  /** A committed transaction is listed until its brokers have applied it. */
  state: TransactionNode['state'];
  /** When the transaction began, in epoch milliseconds by its producer's clock. */
  beganMs: number;
  /** The number of messages and the brokers are `null` while the transaction is open. */
  messages: number | null;
  /** The brokers that have not yet applied the transaction's messages. */
  brokers: number[] | null;
}

const TIMEOUT_MS = 30_000;

export async function listTransactions({ registry }: ClusterClient): Promise<TransactionInfo[]> {
  const nodes = await repeatIfLost(() => readTransactions(registry));
  return nodes
    .filter(({ value }) => value.state !== 'committed' || value.brokers.length > 0)
    .map(({ value: { id, state, beganMs, messages, brokers } }) => ({
      id,
      state,
      beganMs,
      ...(state === 'open' ? { messages: null, brokers: null } : { messages, brokers }),
    }));
}

export async function commitTransaction(cluster: ClusterClient, id: string): Promise<void> {
  const coordinator = await coordinatorOf(cluster, id, ['prepared']);
  await coordinator.advance('committed');
  await coordinator.deliver();
  await coordinator.forget();
}

export async function abortTransaction(cluster: ClusterClient, id: string): Promise<void> {
  await (await coordinatorOf(cluster, id, ['open', 'prepared'])).abort();
}

async function coordinatorOf(
  cluster: ClusterClient,
  id: string,
  states: TransactionNode['state'][],
): Promise<TransactionCoordinator> {
  checkName('transaction', id);
  const nodes = await repeatIfLost(() => readTransactions(cluster.registry));
  const node = nodes.find(({ value }) => value.id === id && states.includes(value.state));
  if (node) return new TransactionCoordinator(cluster, TIMEOUT_MS, node.token, node);
  throw new MetaqError(
    'UNKNOWN_TRANSACTION',
    `No transaction ${quote(id)} is ${states.join(' or ')}. "metaq transactions" lists them.`,
  );
}
