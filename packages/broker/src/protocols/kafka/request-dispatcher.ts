import { MetaqError, MIB } from '@metaq/common/protocol';
import type { BrokerApi } from '../../api/broker-api.ts';
import { PendingFetches } from '../../api/pending-fetches.ts';
import { ConnectionProduceQueue } from '../../api/produce-queue.ts';
import type { BrokerCounters } from '../../stats/counters.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import { ApiVersions, listApiVersions, UNSUPPORTED_API_VERSIONS } from './apis/api-versions.ts';
import { isLibrdkafka, REFUSING_HANDLERS } from './apis/groups/unsupported-protocols.ts';
import { HANDLERS } from './apis/index.ts';
import { SaslAuthenticate, SaslHandshake } from './apis/sasl.ts';
import {
  type Decoded,
  type Encodable,
  type KafkaApi,
  malformed,
  Reader,
  type RequestHeader,
  readRequestHeader,
  type Table,
} from './codec/index.ts';
import type { Handler, RequestContext } from './handler.ts';
import { SaslLogin } from './login.ts';
import type { Reply } from './request-pipeline.ts';

export const ADVERTISED_APIS = [
  ApiVersions,
  SaslHandshake,
  SaslAuthenticate,
  ...HANDLERS.map(({ api }) => api),
];
const LIBRDKAFKA_APIS = [...ADVERTISED_APIS, ...REFUSING_HANDLERS.map(({ api }) => api)];
const HANDLERS_BY_KEY = new Map(
  [...HANDLERS, ...REFUSING_HANDLERS].map((handler) => [handler.api.key, handler]),
);
const NAMES_BY_KEY = new Map(ADVERTISED_APIS.map(({ key, name }) => [key, name]));

/** Only Produce may be larger, because its records are not copied to the heap. */
const MAX_DECODED_BYTES = 8 * MIB;
const PRODUCE_KEY = 0;

export function isPipelined(frame: Buffer): boolean {
  return frame.length >= 2 && HANDLERS_BY_KEY.get(frame.readInt16BE(0))?.isPipelined === true;
}

/** Decodes one connection's requests, passes each to its API's handler or to the login, and encodes the responses. */
export class RequestDispatcher {
  readonly fetches: PendingFetches;
  readonly #produces: ConnectionProduceQueue;
  readonly #api: BrokerApi;
  readonly #requestCounts: Record<string, number>;
  readonly #connection: ServerConnection;
  readonly #login: SaslLogin;

  constructor({ api, counters }: { api: BrokerApi; counters: BrokerCounters }, connection: ServerConnection) {
    this.#requestCounts = counters.kafka.requests;
    this.#api = api;
    this.#connection = connection;
    this.#login = new SaslLogin(connection, api.errors);
    this.#produces = new ConnectionProduceQueue(api.produce, connection, api.errors);
    this.fetches = new PendingFetches(api.fetch, connection);
  }

  /** Throws or rejects if the request cannot be answered, so that the connection must close. */
  answer(frame: Buffer): Reply | Promise<Reply> {
    const login = this.#login;
    if (login.expectsBareToken) return login.answerBareToken(frame).then((parts) => ({ parts }));
    const reader = new Reader(frame);
    const header = readRequestHeader(reader);
    const { key, version, correlationId } = header;
    const name = NAMES_BY_KEY.get(key);
    if (name) this.#requestCounts[name] = (this.#requestCounts[name] ?? 0) + 1;
    if (key !== PRODUCE_KEY && frame.length > MAX_DECODED_BYTES)
      throw malformed(`has ${frame.length} bytes, and the limit for its API is ${MAX_DECODED_BYTES}`);
    if (key === ApiVersions.key && !ApiVersions.supports(version))
      return { parts: ApiVersions.encodeResponse(0, correlationId, UNSUPPORTED_API_VERSIONS) };
    this.#connection.admitIfOpen();
    switch (key) {
      case ApiVersions.key:
        return call(ApiVersions, header, reader, (request) =>
          listApiVersions(
            request,
            version,
            isLibrdkafka(request.clientSoftwareName) ? LIBRDKAFKA_APIS : ADVERTISED_APIS,
          ),
        );
      case SaslHandshake.key:
        return call(SaslHandshake, header, reader, (request) => login.handshake(request, version));
      case SaslAuthenticate.key:
        return call(SaslAuthenticate, header, reader, (request) => login.authenticate(request));
      default:
        return this.#handle(header, reader);
    }
  }

  #handle(header: RequestHeader, reader: Reader): Reply | Promise<Reply> {
    const handler = HANDLERS_BY_KEY.get(header.key);
    if (!handler) {
      const text = `A Kafka client sent a request with the API key ${header.key}, which the broker does not advertise. Transactions, share groups and group.protocol=consumer are not supported.`;
      throw new MetaqError('UNSUPPORTED_VERSION', text);
    }
    const { principal } = this.#connection;
    if (!principal) {
      const text = `A Kafka client sent ${handler.api.name} without a login. Give it a user name and a password for SASL/PLAIN.`;
      throw new MetaqError('UNAUTHENTICATED', text);
    }
    const context: RequestContext = {
      api: this.#api,
      principal,
      version: header.version,
      clientId: header.clientId ?? '',
      connection: this.#connection,
      produces: this.#produces,
      fetches: this.fetches,
      startSending: undefined,
    };
    return call(handler.api, header, reader, (request) => this.#run(handler, request, context), context);
  }

  #run(handler: Handler, request: Decoded<Table>, context: RequestContext): ReturnType<Handler['handle']> {
    const refuse = (error: unknown): Encodable<Table> => {
      const failure = this.#api.errors.asFailure(error);
      const response = handler.refuse?.(request, failure, context);
      if (!response) throw failure;
      this.#api.errors.refuse(failure);
      return response;
    };
    try {
      const response = handler.handle(request, context);
      return response instanceof Promise ? response.catch(refuse) : response;
    } catch (error) {
      return refuse(error);
    }
  }
}

/** Decodes a request, and encodes what `respond` makes of it. */
function call<Request extends Table, Response extends Table>(
  api: KafkaApi<Request, Response>,
  { version, correlationId }: RequestHeader,
  reader: Reader,
  respond: NoInfer<(request: Decoded<Request>) => ReturnType<Handler<Request, Response>['handle']>>,
  context?: RequestContext,
): Reply | Promise<Reply> {
  if (!api.supports(version)) {
    const text = `A Kafka client sent version ${version} of ${api.name}, and the broker speaks ${api.versions.join(' to ')}.`;
    throw new MetaqError('UNSUPPORTED_VERSION', text);
  }
  const encode = (response: Encodable<Response> | undefined): Reply => ({
    parts: response ? api.encodeResponse(version, correlationId, response) : [],
    startSending: context?.startSending,
  });
  const response = respond(api.readRequest(reader, version));
  return response instanceof Promise ? response.then(encode) : encode(response);
}
