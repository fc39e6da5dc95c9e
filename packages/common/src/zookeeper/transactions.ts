/**
 * A ZooKeeper node holds the state of each producer transaction. The node is named by a token that is never used again,
 * so a node version identifies one state of one transaction. An abort removes the node, so a transaction without a node
 * either was not committed or has been applied on every broker.
 */

import { MetaqError } from '../protocol/index.ts';
import { codecs } from './codecs.ts';
import type { TransactionNode } from './nodes.ts';
import type { Operation } from './operations.ts';
import { paths, TRANSACTION_ID_PREFIX } from './paths.ts';
import { readNode, type Versioned } from './update.ts';
import type { ZNodeClient } from './znode-client.ts';

export async function transactionTokens(tree: ZNodeClient): Promise<string[]> {
  return (await tree.children(paths.transactions)).filter((name) => !name.startsWith(TRANSACTION_ID_PREFIX));
}

export function readTransaction(
  tree: ZNodeClient,
  token: string,
): Promise<Versioned<TransactionNode> | undefined> {
  return readNode(tree, paths.transaction(token), codecs.transaction);
}

/** Reads every transaction that has a node, the oldest first. */
export async function readTransactions(
  tree: ZNodeClient,
): Promise<(Versioned<TransactionNode> & { token: string })[]> {
  await tree.sync();
  const tokens = await transactionTokens(tree);
  const nodes = await Promise.all(tokens.map((token) => readTransaction(tree, token)));
  return nodes
    .flatMap((node, index) => (node ? [{ ...node, token: tokens[index] as string }] : []))
    .sort((a, b) => a.value.beganMs - b.value.beganMs);
}

export function checkTransactionTimeout(
  timeoutMs: number,
  brokerId: number,
  maxTxTimeoutInSeconds = Infinity,
): void {
  if (timeoutMs <= 1000 * maxTxTimeoutInSeconds) return;
  throw new MetaqError(
    'LIMIT_EXCEEDED',
    `The transaction's timeoutMs is ${timeoutMs}, and broker ${brokerId} has maxTxTimeoutInSeconds=${maxTxTimeoutInSeconds}.`,
    { outcome: 'not-written' },
  );
}

/** An id that the caller chose has a second node, which keeps it unique until the decision. */
export function beginOperations(token: string, node: TransactionNode): Operation[] {
  const create: Operation = {
    type: 'create',
    path: paths.transaction(token),
    data: codecs.transaction.encode(node),
  };
  return node.id === token
    ? [create]
    : [create, { type: 'create', path: paths.transactionId(node.id), data: token }];
}

/** Writes `value` as the next state of a node that is at `version`. */
export function advanceOperations(
  token: string,
  { value, version }: Versioned<TransactionNode>,
): Operation[] {
  const data = codecs.transaction.encode(value);
  const write: Operation = { type: 'write', path: paths.transaction(token), data, version };
  return value.state === 'committed' ? [write, ...freeId(token, value)] : [write];
}

export function abortOperations(token: string, { value, version }: Versioned<TransactionNode>): Operation[] {
  return [{ type: 'remove', path: paths.transaction(token), version }, ...freeId(token, value)];
}

function freeId(token: string, { id }: TransactionNode): Operation[] {
  return id === token ? [] : [{ type: 'remove', path: paths.transactionId(id) }];
}
