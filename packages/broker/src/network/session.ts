import { Socket } from 'node:net';
import {
  Channel,
  type FrameReaderOptions,
  FULL_BATCH_BYTES,
  MAX_BATCH_BYTES,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  MIB,
  type ReplicaPair,
  type ReplyOf,
  type RequestOf,
  toWireError,
  WIRE_VERSION,
} from '@metaq/common/protocol';
import { type Change, makeChange } from '../admin/changes.ts';
import type { ByteBudget } from './byte-budget.ts';
import { describeLogs } from './describe-logs.ts';
import { Fetch, type FetchAnswer, findOffsets } from './fetch.ts';
import type { Inspector } from './inspector.ts';
import { Intake, SMALL_FRAME_BYTES } from './intake.ts';
import { Outflow } from './outflow.ts';
import { ProduceLine } from './produce-line.ts';
import { parseRequest, type Request } from './request-schemas.ts';
import type { Service } from './service.ts';

export interface SessionHost {
  readonly service: Service;
  /** For requests, from their first byte until their batches are durable. */
  readonly intake: ByteBudget;
  /** For fetch replies. */
  readonly outflow: ByteBudget;
  readonly inspector: Inspector;
  onClose(session: Session): void;
}

const HEARTBEAT_MS = 2000;
/** Long, since a client's own code may block its event loop. */
const SILENCE_MS = 60_000;
/** Beyond these, the connection is not read until some replies have left. */
const MAX_UNANSWERED = 1024;
const MAX_FETCHED_PARTITIONS = 4 * MAX_PARTITIONS_PER_BROKER;

/** One client's connection. */
export class Session {
  readonly #host: SessionHost;
  readonly #service: Service;
  readonly #channel: Channel;
  readonly #peer: string;
  readonly #intake: Intake;
  readonly #outflow: Outflow;
  readonly #line: ProduceLine;
  readonly #fetches = new Set<Fetch>();
  readonly #limits: FrameReaderOptions['limits'];
  /** The storage id of the other end, if that is a replica and not a client. */
  #replica: string | undefined;
  #isGreeted = false;
  #unanswered = 0;
  #fetchedPartitions = 0;
  #isWaitingForSyncs = false;

  /** `accepted` must not have been read from. */
  constructor(host: SessionHost, accepted: Socket) {
    const { pool, settings, logger } = host.service;
    this.#host = host;
    this.#service = host.service;
    this.#peer = `${accepted.remoteAddress}:${accepted.remotePort}`;
    this.#intake = new Intake(
      host.intake,
      pool,
      () => this.#pace(),
      () => this.#channel.socket.bytesRead,
    );
    this.#outflow = new Outflow(host.outflow);
    this.#line = new ProduceLine(host.service, host.inspector, () => this.#pace());
    this.#limits = { maxHeaderBytes: MIB, maxBodyBytes: settings.maxMessageSize + 2 * FULL_BATCH_BYTES };
    this.#channel = new Channel({
      open: (onread) => adopt(accepted, onread),
      heartbeatMs: HEARTBEAT_MS,
      silenceMs: SILENCE_MS,
      limits: this.#limits,
      memory: { take: (bytes) => this.#memoryFor(bytes), give: (buffer) => this.#intake.give(buffer) },
      onFrame: (header, body) => this.#receive(header, body),
      onBadFrame: (reason) => {
        logger.warn({ client: this.#peer }, `Closing a connection. ${reason.message}`);
        this.end(host.service.counters.refused(reason));
      },
      onClose: (reason) => {
        logger.debug({ client: this.#peer, reason: reason.message }, 'A connection has closed');
        this.#intake.close();
        this.#line.close();
        this.wakeFetches();
        host.onClose(this);
      },
    });
  }

  get isClient(): boolean {
    return this.#isGreeted && this.#replica === undefined;
  }

  /** Closes the connection if it has sat on memory that others are waiting for since before `limitMs`. */
  evictIfStalled(limitMs: number): void {
    const { intake, outflow } = this.#host;
    const isSlowToSend = intake.isContended && this.#intake.isStalled(limitMs);
    const isSlowToRead = outflow.isContended && (this.#outflow.sinceMs ?? limitMs) < limitMs;
    if (!isSlowToSend && !isSlowToRead) return;
    this.#service.logger.warn(
      { client: this.#peer },
      'Closing a connection that is too slow, while others wait for its memory',
    );
    this.#channel.close(new MetaqError('CONNECTION_LOST', 'it was too slow'));
  }

  wakeFetches(): void {
    for (const fetch of this.#fetches) fetch.wake();
  }

  end(reason: MetaqError): void {
    this.#intake.close();
    this.#line.close();
    this.#channel.end(reason);
    this.wakeFetches();
  }

  #memoryFor(bytes: number): Buffer | undefined {
    if (!this.#isGreeted && bytes > SMALL_FRAME_BYTES) throw notGreeted();
    // Producers may hold the whole budget while they wait for this very replica. Its sender bounds what it sends.
    return this.#replica === undefined ? this.#intake.take(bytes) : this.#service.pool.take(bytes);
  }

  #receive(header: unknown, body: Buffer): void {
    if (!Array.isArray(header) || !Number.isSafeInteger(header[0]) || typeof header[1] !== 'string') {
      throw new MetaqError('BAD_FRAME', "A frame's header is not an id, a type and a request.");
    }
    const [id, type, fields] = header as [number, string, unknown];
    if (!this.#isGreeted && type !== 'hello') throw notGreeted();
    if (this.#replica !== undefined && type === 'replicate') {
      this.#service.replication.receive(this.#replica, fields, body);
      return;
    }
    if (++this.#unanswered === MAX_UNANSWERED) this.#pace();
    try {
      this.#handle(id, parseRequest(type, fields), body)?.catch((error) => this.#refuse(id, error));
    } catch (error) {
      if (this.#isGreeted) this.#refuse(id, error);
      else this.end(this.#service.asFailure(error));
    }
  }

  #handle(id: number, { type, request }: Request, body: Buffer): Promise<void> | undefined {
    const answer = (reply: unknown): undefined =>
      void this.#channel.send([id, null, reply], [], this.#onAnswered);
    switch (type) {
      case 'hello':
        return answer(this.#greet(request));
      case 'produce':
        return void this.#produce(request, body, answer);
      case 'endTransaction':
        return this.#service.staging.end(request).then(() => answer({}));
      case 'fetch':
        return this.#fetch(id, new Fetch(this.#service, request));
      case 'wake':
        this.wakeFetches();
        return answer({});
      case 'offsets':
        return findOffsets(this.#service, request).then(answer);
      case 'configureTopic':
      case 'deleteTopic':
      case 'syncTopic':
      case 'removeBroker':
      case 'removeReplica':
        return makeChange(this.#service, { type, request } as Change).then(() => answer({}));
      case 'reload':
        return this.#service.reloader.reload().then(answer);
      case 'describeLogs':
        return describeLogs(this.#service, request).then(answer);
      case 'vitals':
        return this.#service.vitals().then(answer);
      case 'openTopic':
        this.#service.replication.checkLeading();
        return this.#service.listing.open(request.topic).then(answer);
      case 'pinKeys':
        this.#service.replication.checkLeading();
        return this.#service.listing.pinKeys(request.topic).then((keys) => answer({ keys }));
    }
  }

  #greet(hello: RequestOf<'hello'>): ReplyOf<'hello'> {
    const { clusterId, settings } = this.#service;
    const { brokerId } = settings;
    if (!hello.versions.includes(WIRE_VERSION)) {
      throw new MetaqError(
        'UNSUPPORTED_VERSION',
        `It speaks protocol version ${WIRE_VERSION}, and this client ${hello.versions.join(' and ')}. Upgrade the older one.`,
      );
    }
    if ((hello.clusterId ?? clusterId) !== clusterId || (hello.brokerId ?? brokerId) !== brokerId) {
      throw new MetaqError(
        'WRONG_BROKER',
        `That address now belongs to broker ${brokerId} of cluster ${clusterId}.`,
      );
    }
    if (hello.replicas) this.#admitReplica(hello.replicas);
    else if (hello.replicaId === undefined) this.#service.replication.checkLeading();
    else if (hello.replicaId !== settings.replicaId)
      throw new MetaqError('WRONG_BROKER', `That address now belongs to replica ${settings.replicaId}.`);
    this.#isGreeted = true;
    const inSync = this.#service.replication.standing?.view.set.inSync.length;
    return { version: WIRE_VERSION, clusterId, brokerId, maxMessageBytes: settings.maxMessageSize, inSync };
  }

  #admitReplica({ from, to }: ReplicaPair): void {
    if (to !== this.#service.storageId)
      throw new MetaqError('WRONG_BROKER', 'That address now belongs to another replica.');
    this.#replica = from;
    // A report lists every partition, and the other's `maxMessageSize` may differ.
    Object.assign(this.#limits, { maxHeaderBytes: 32 * MIB, maxBodyBytes: MAX_BATCH_BYTES + MIB });
  }

  #produce(request: RequestOf<'produce'>, body: Buffer, answer: (reply: unknown) => void): void {
    const { intake } = this.#host;
    const bytes = body.length;
    this.#line.add(request, body, (reply) => {
      answer(reply);
      queueMicrotask(() => intake.give(bytes));
    });
    intake.charge(bytes);
    // A large frame had to wait for its memory. Small ones are paid for afterwards.
    if (this.#intake.sinceMs !== undefined || !intake.isOverdrawn || this.#isWaitingForSyncs) return;
    this.#isWaitingForSyncs = true;
    this.#pace();
    void intake.take(0)?.then(() => {
      this.#isWaitingForSyncs = false;
      this.#pace();
    });
  }

  async #fetch(id: number, fetch: Fetch): Promise<void> {
    if (this.#fetchedPartitions + fetch.partitionCount > MAX_FETCHED_PARTITIONS) {
      throw new MetaqError(
        'LIMIT_EXCEEDED',
        `A connection's fetches may name ${MAX_FETCHED_PARTITIONS} partitions at once.`,
      );
    }
    this.#fetchedPartitions += fetch.partitionCount;
    this.#fetches.add(fetch);
    const reservedBytes = fetch.memoryBytes;
    let answer: FetchAnswer | undefined;
    while (!answer) {
      await fetch.wait();
      await this.#outflow.reserve(reservedBytes);
      answer = await fetch.read();
      if (!answer) this.#outflow.release(reservedBytes);
    }
    this.#fetches.delete(fetch);

    const { reply, body, release } = answer;
    const bytes = body.reduce((sum, part) => sum + part.length, 0);
    this.#outflow.resize(reservedBytes, bytes);
    this.#fetchedPartitions -= fetch.partitionCount;
    this.#channel.send([id, null, reply], body, () => {
      release();
      this.#outflow.release(bytes);
      this.#onAnswered();
    });
  }

  #refuse(id: number, error: unknown): void {
    this.#channel.send([id, toWireError(this.#service.asFailure(error))], [], this.#onAnswered);
  }

  readonly #onAnswered = (): void => {
    if (this.#unanswered-- === MAX_UNANSWERED) queueMicrotask(() => this.#pace());
  };

  #pace(): void {
    this.#channel.hold(this.#isWaitingForSyncs || this.#line.isFull || this.#unanswered >= MAX_UNANSWERED);
  }
}

function notGreeted(): MetaqError {
  return new MetaqError('BAD_FRAME', 'A connection must begin with a hello request.');
}

/**
 * Node offers `onread`, and with it reads into our own buffers, only to sockets that the program makes.
 * So the accepted socket's handle goes into a new one, as it does when a socket is passed between processes.
 */
function adopt(accepted: Socket, onread: object): Socket {
  const source = accepted as unknown as { _handle: unknown };
  const handle = source._handle;
  source._handle = null;
  accepted.destroy();
  return new Socket({ handle, onread, readable: true, writable: true } as object);
}
