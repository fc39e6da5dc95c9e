import type { Admin, TransactionInfo } from '@metaq/admin';
import { quote } from '@metaq/common/protocol';
import type { MetaqCommand } from '../command.ts';
import { duration, table } from '../table.ts';
import { adminAction } from './action.ts';

export function addTransactionCommands(program: MetaqCommand): void {
  const list = adminAction((admin) => admin.transactions(), showTransactions);
  const transactions = program
    .listCommand('transactions', 'list the unfinished transactions, or end one', list)
    .examples('metaq transactions', 'metaq transactions commit order-42');

  for (const [verb, state, description] of [
    ['commit', 'committed', 'commit a prepared transaction'],
    ['abort', 'aborted', 'abort an open or a prepared transaction'],
  ] as const) {
    const end = (admin: Admin, _: unknown, id: string): Promise<{ id: string; state: string }> =>
      admin[`${verb}Transaction`](id).then(() => ({ id, state }));
    transactions
      .command(`${verb} <id>`)
      .description(description)
      .examples(`metaq transactions ${verb} order-42`)
      .action(adminAction(end, ({ id }) => `The transaction ${quote(id)} is ${state}.`));
  }
}

function showTransactions(transactions: TransactionInfo[]): string {
  if (transactions.length === 0) return 'No transaction is unfinished.';
  return table(transactions, {
    ID: 'id',
    STATE: 'state',
    AGE: ({ beganMs }) => duration(Math.max(0, Date.now() - beganMs)),
    MESSAGES: 'messages',
    BROKERS: ({ brokers }) => brokers?.join(', ') ?? null,
  });
}
