import type { TransactionInfo } from '@metaq/admin';
import type { FastifyInstance } from 'fastify';
import { COUNT, enumOf, listOf, objectOf, optionsOf, orNull, TEXT } from '../../http/schema.ts';
import { adminRoute } from './route.ts';

const STATE = enumOf('open', 'prepared', 'committed', 'aborted');
const TRANSACTION = objectOf<TransactionInfo>({
  id: TEXT,
  state: STATE,
  beganMs: COUNT,
  messages: orNull(COUNT),
  brokers: orNull(listOf(COUNT)),
});

const ENDINGS = [
  { verb: 'commit', state: 'committed', summary: 'Commits a prepared transaction' },
  { verb: 'abort', state: 'aborted', summary: 'Aborts an open or a prepared transaction' },
] as const;

export function transactionRoutes(http: FastifyInstance): void {
  adminRoute(http, 'GET /v1/transactions', {
    operationId: 'listTransactions',
    summary: 'The transactions that are open, prepared, or committed and not yet applied',
    result: objectOf({ transactions: listOf(TRANSACTION) }),
    call: async (admin) => ({ transactions: await admin.transactions() }),
  });

  for (const { verb, state, summary } of ENDINGS) {
    adminRoute(http, `POST /v1/transactions/:id/${verb}`, {
      operationId: `${verb}Transaction`,
      summary,
      body: optionsOf({}),
      result: objectOf({ id: TEXT, state: STATE }),
      call: (admin, { id }) => admin[`${verb}Transaction`](id).then(() => ({ id, state })),
    });
  }
}
