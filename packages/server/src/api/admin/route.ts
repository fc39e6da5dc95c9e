import type { Admin, Execution } from '@metaq/admin';
import type { Principal } from '@metaq/broker';
import type { FastifyInstance } from 'fastify';
import type { Access } from '../../http/access.ts';
import { COUNT, doc, FLAG, objectOf, optionsOf, type Schema, TEXT } from '../../http/schema.ts';

type Method = 'GET' | 'PUT' | 'POST' | 'PATCH' | 'DELETE';
type PathParams = Record<'topic' | 'group' | 'id', string> & Record<'brokerId' | 'replicaId', number>;

interface AdminRoute<Input> {
  operationId: string;
  summary: string;
  /** Only admins may call the route, unless this says otherwise. */
  access?: Access;
  querystring?: Schema;
  body?: Schema;
  status?: number;
  result: Schema;
  /** `input` is the request's body if the route has one, and otherwise its query. */
  call(admin: Admin, request: PathParams & { input: Input; principal: Principal }): Promise<object>;
}

export const EXECUTE = doc('Without it, nothing changes, and the reply says what would.', FLAG);
export const EXECUTION = optionsOf<Execution>({ execute: EXECUTE });
export const EXECUTED = doc('False when the reply only says what would be done.', FLAG);

/** Adds a route that makes one call of the admin client, and replies with its result. */
export function adminRoute<Input>(
  http: FastifyInstance,
  methodAndUrl: `${Method} /${string}`,
  { access = 'admin', status = 200, result, call, ...schema }: AdminRoute<Input>,
): void {
  const [method, url] = methodAndUrl.split(' ') as [Method, string];
  const fields = url.match(/(?<=:)\w+/g)?.map((name) => [name, name.endsWith('Id') ? COUNT : TEXT]);
  const paramsSchema = fields && { params: objectOf(Object.fromEntries(fields)) };
  http.route<{ Params: PathParams }>({
    method,
    url,
    config: { access },
    schema: { ...schema, ...paramsSchema, response: { [status]: result } },
    async handler({ params, query, body, principal }, reply) {
      const input = (schema.body ? body : { ...(query as object) }) as Input;
      reply.code(status);
      return call(await http.backend.admin(), { ...params, input, principal });
    },
  });
}
