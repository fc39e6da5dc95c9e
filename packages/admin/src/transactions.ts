import { type Cluster, TransactionCoordinator } from '@metaq/common/client';
import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { readTransactions, repeatIfLost, type TransactionNode } from '@metaq/common/zookeeper';

export interface TransactionInfo {
  id: string;
  /** A committed one is listed until its brokers have applied it. */
  state: TransactionNode['state'];
  /** In epoch milliseconds, by its producer's clock. */
  beganMs: number;
  /** Unknown while it is open, as are the brokers. */
  messages: number | null;
  /** Those that still hold its messages. */
  brokers: number[] | null;
}

const TIMEOUT_MS = 30_000;

export async function listTransactions({ registry }: Cluster): Promise<TransactionInfo[]> {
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

export async function commitTransaction(cluster: Cluster, id: string): Promise<void> {
  const decision = await find(cluster, id, ['prepared']);
  await decision.advance('committed');
  await decision.deliver();
  await decision.forget();
}

export async function abortTransaction(cluster: Cluster, id: string): Promise<void> {
  await (await find(cluster, id, ['open', 'prepared'])).abort();
}

async function find(
  cluster: Cluster,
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
