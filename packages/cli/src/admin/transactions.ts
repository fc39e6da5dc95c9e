import type { TransactionInfo } from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import { type AdminOptions, report } from './report.ts';
import { duration, table } from './table.ts';

export async function list(options: AdminOptions): Promise<void> {
  await report(options, (admin) => admin.transactions(), showTransactions);
}

export async function end(verb: 'commit' | 'abort', id: string, options: AdminOptions): Promise<void> {
  await report(
    options,
    async (admin) => {
      await (verb === 'commit' ? admin.commitTransaction(id) : admin.abortTransaction(id));
      return { id, state: verb === 'commit' ? 'committed' : 'aborted' };
    },
    ({ state }) => `The transaction ${quote(id)} is ${state}.`,
  );
}

function showTransactions(transactions: TransactionInfo[]): string {
  if (transactions.length === 0) return 'No transaction is unfinished.';
  return table(transactions, {
    ID: ({ id }) => id,
    STATE: ({ state }) => state,
    AGE: ({ beganMs }) => duration(Math.max(0, Date.now() - beganMs)),
    MESSAGES: ({ messages }) => messages,
    BROKERS: ({ brokers }) => brokers?.join(', ') ?? null,
  });
}
