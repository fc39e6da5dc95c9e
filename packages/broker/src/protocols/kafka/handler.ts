import type { MetaqError } from '@metaq/common/protocol';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { PendingFetches } from '../../api/pending-fetches.ts';
import type { ConnectionProduceQueue } from '../../api/produce-queue.ts';
import type { Principal } from '../../security/principal.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import type { Decoded, Encodable, KafkaApi, Table } from './codec/index.ts';

/** What a handler knows of one request, besides its fields. */
export interface RequestContext {
  readonly api: BrokerApi;
  readonly principal: Principal;
  readonly version: number;
  readonly clientId: string;
  /** A handler that waits should answer soon after this emits `end`. */
  readonly connection: ServerConnection;
  readonly produces: ConnectionProduceQueue;
  readonly fetches: PendingFetches;
  /** A handler whose response borrows memory sets this. It is called as `FetchResult.startSending` must be. */
  startSending?: () => () => void;
}

/** Answers one API. A connection's next request starts only when this one's response has been written, as in Kafka. */
export interface Handler<Request extends Table = Table, Response extends Table = Table> {
  api: KafkaApi<Request, Response>;
  /** If this is true, a request starts while earlier ones of the same API wait for their responses. */
  isPipelined?: boolean;
  /** The request's `records` are valid only until this returns. Undefined means that the client expects no response. */
  handle(
    request: Decoded<Request>,
    context: RequestContext,
  ): Encodable<Response> | undefined | Promise<Encodable<Response> | undefined>;
  /** Returns the response for an error that `handle` has thrown. Without a response, the connection is closed. */
  refuse?(
    request: Decoded<Request>,
    error: MetaqError,
    context: RequestContext,
  ): Encodable<Response> | undefined;
}

/** Gives the functions their types from the API's tables. */
export function handlerOf<Request extends Table, Response extends Table>(
  api: KafkaApi<Request, Response>,
  functions: NoInfer<Omit<Handler<Request, Response>, 'api'>>,
): Handler {
  return { api, ...functions } as unknown as Handler;
}
