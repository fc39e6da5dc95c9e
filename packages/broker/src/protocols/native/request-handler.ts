import {
  type Fetched,
  type FrameChannel,
  MetaqError,
  type PartitionRef,
  type ReplyOf,
  type RequestOf,
  type RequestType,
  toWireError,
  type WireError,
} from '@metaq/common/protocol';
import { Batch } from '@metaq/common/records';
import type { BrokerApi } from '../../api/broker-api.ts';
import type { FetchedPartition, FetchMode } from '../../api/fetch.ts';
import type { LogDescription } from '../../api/offsets.ts';
import { PendingFetches } from '../../api/pending-fetches.ts';
import type { ProducedBatch } from '../../api/produce.ts';
import { ConnectionProduceQueue } from '../../api/produce-queue.ts';
import type { Principal } from '../../security/principal.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import { checkAddressee, type HelloOptions, helloReply } from './hello.ts';
import { type ParsedRequest, parseRequest } from './request-schemas.ts';

/** Decodes one connection's requests, calls the broker's API, and encodes the replies. The API checks the rights. */
export class RequestHandler {
  readonly #api: BrokerApi;
  readonly #helloOptions: HelloOptions;
  readonly #connection: ServerConnection;
  readonly #channel: FrameChannel;
  readonly #produces: ConnectionProduceQueue;
  readonly #fetches: PendingFetches;
  #fetchMode: FetchMode = {};

  constructor(
    api: BrokerApi,
    helloOptions: HelloOptions,
    connection: ServerConnection,
    channel: FrameChannel,
  ) {
    this.#api = api;
    this.#helloOptions = helloOptions;
    this.#connection = connection;
    this.#channel = channel;
    this.#produces = new ConnectionProduceQueue(api.produce, connection, api.errors);
    this.#fetches = new PendingFetches(api.fetch, connection);
  }

  /** Notes which batches the client can read. One of 0.1.0 names no version. */
  onHello({ batchVersion }: RequestOf<'hello'>): void {
    this.#fetchMode = { needsVersion1: batchVersion === undefined };
  }

  /** Answers the request exactly once. `body` is valid only until this returns. */
  handle(principal: Principal, id: number, type: string, fields: unknown, body: Buffer): void {
    this.#connection.onRequest();
    try {
      this.#dispatch(principal, id, parseRequest(type, fields), body)?.catch((error) =>
        this.#refuse(id, error),
      );
    } catch (error) {
      this.#refuse(id, error);
    }
  }

  #dispatch(
    principal: Principal,
    id: number,
    { type, request }: ParsedRequest,
    body: Buffer,
  ): Promise<void> | undefined {
    const { produce, offsets, metadata, topics, brokers } = this.#api;
    const answer = (reply: ReplyOf<RequestType>): undefined =>
      void this.#channel.send([id, null, reply], [], this.#connection.onAnswered);
    const acknowledge = (): undefined => answer({});
    switch (type) {
      case 'hello':
        checkAddressee(this.#helloOptions, request);
        this.onHello(request);
        return answer(helloReply(this.#helloOptions, request, principal));
      case 'produce':
        return void this.#produces.add(principal, decodeBatches(request.partitions, body), (results) =>
          answer({ results: results.map(encodeOffset) }),
        );
      case 'endTransaction':
        return produce.endTransaction(principal, request).then(answer);
      case 'fetch':
        return this.#fetch(principal, id, request);
      case 'wake':
        this.#fetches.wakeAll();
        return acknowledge();
      case 'offsets':
        return offsets
          .listOffsets(principal, request.partitions, request.at)
          .then((results) => answer({ offsets: results.map(encodeOffset) }));
      case 'describeLogs':
        return offsets
          .describeLogs(principal, request.partitions, request.acceptsLowEnd)
          .then(encodeLogs)
          .then(answer);
      case 'openTopic':
        return metadata.openTopic(principal, request.topic).then(answer);
      case 'pinKeys':
        return metadata.pinKeys(principal, request.topic).then((keys) => answer({ keys }));
      case 'describeRetention':
        return answer(metadata.describeRetention(principal, request.topicId));
      case 'countWaiting':
        return metadata.countWaiting(principal, request.topicId).then(answer);
      case 'configureTopic':
        return topics.configure(principal, request).then(acknowledge);
      case 'deleteTopic':
        return topics.delete(principal, request.topic, request.topicId).then(acknowledge);
      case 'syncTopic':
        return topics.sync(principal, request.topic).then(acknowledge);
      case 'setDrain':
        return brokers.setDrain(principal, request).then(acknowledge);
      case 'removeBroker':
        return brokers.removeBroker(principal, request.brokerId, request.acceptsLoss).then(acknowledge);
      case 'removeReplica':
        return brokers.removeReplica(principal, request.brokerId, request.replicaId).then(acknowledge);
      case 'reload':
        return brokers.reload(principal).then(answer);
      case 'administer':
        // The admin client only tests its right with this request, before it writes to ZooKeeper by itself.
        principal.checkAdmin('administer the cluster');
        return acknowledge();
      case 'vitals':
        return brokers.stats(principal).then(answer);
    }
  }

  async #fetch(principal: Principal, id: number, request: RequestOf<'fetch'>): Promise<void> {
    const { partitions, startSending } = await this.#fetches.fetch(principal, request, this.#fetchMode);
    const body: Buffer[] = [];
    for (const fetched of partitions)
      if ('bytes' in fetched && fetched.bytes.length > 0) body.push(fetched.bytes);
    const release = startSending();
    this.#channel.send([id, null, { partitions: partitions.map(encodeFetched) }], body, () => {
      release();
      this.#connection.onAnswered();
    });
  }

  #refuse(id: number, error: unknown): void {
    this.#channel.send([id, toWireError(this.#api.errors.refuse(error))], [], this.#connection.onAnswered);
  }
}

/** The body of a produce request holds one batch for each partition that its header lists. */
function decodeBatches(partitions: readonly PartitionRef[], body: Buffer): ProducedBatch[] {
  const batches: ProducedBatch[] = [];
  let position = 0;
  for (const partition of partitions) {
    const batch = Batch.at(body, position);
    if (!batch) break;
    batches.push({ partition, batch });
    position += batch.bytes.length;
  }
  if (batches.length === partitions.length && position === body.length) return batches;
  const text = `The request's body is not the ${partitions.length} batches that its header lists.`;
  throw new MetaqError('MALFORMED_BATCH', text);
}

function encodeOffset(result: number | MetaqError): number | WireError {
  return typeof result === 'number' ? result : toWireError(result);
}

function encodeFetched(fetched: FetchedPartition): Fetched {
  if ('error' in fetched) return [fetched.entry, toWireError(fetched.error)];
  const { entry, bytes, nextOffset, startOffset, highWatermark, gap } = fetched;
  const encoded: Fetched = [entry, bytes.length, nextOffset, startOffset, highWatermark];
  if (gap) encoded[5] = gap;
  return encoded;
}

function encodeLogs(logs: (LogDescription | MetaqError)[]): ReplyOf<'describeLogs'> {
  return {
    logs: logs.map((log) =>
      log instanceof MetaqError
        ? toWireError(log)
        : [log.startOffset, log.highWatermark, log.sizeBytes, log.ageMs],
    ),
    messagesBefore: logs.map((log) => (log instanceof MetaqError ? null : log.messagesBefore)),
  };
}
