import type { TransactionInfo } from '@metaq/admin';
import type { FastifyInstance } from 'fastify';
import { COUNT, enumOf, listOf, objectOf, optionsOf, orNull, TEXT } from '../../http/schema.ts';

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

const config = { access: 'admin' } as const;

export function transactionRoutes(http: FastifyInstance): void {
  const { backend } = http;

  http.get('/v1/transactions', {
    config,
    schema: {
      operationId: 'listTransactions',
      summary: 'The transactions that are open, prepared, or committed and not yet applied',
      response: { 200: objectOf({ transactions: listOf(TRANSACTION) }) },
    },
    handler: async () => ({ transactions: await (await backend.admin()).transactions() }),
  });

  for (const { verb, state, summary } of ENDINGS) {
    http.post<{ Params: { id: string } }>(`/v1/transactions/:id/${verb}`, {
      config,
      schema: {
        operationId: `${verb}Transaction`,
        summary,
        params: objectOf({ id: TEXT }),
        body: optionsOf({}),
        response: { 200: objectOf({ id: TEXT, state: STATE }) },
      },
      async handler({ params: { id } }) {
        await (await backend.admin())[`${verb}Transaction`](id);
        return { id, state };
      },
    });
  }
}
