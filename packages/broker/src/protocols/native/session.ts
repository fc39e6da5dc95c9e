import {
  Channel,
  type FrameReaderOptions,
  FULL_BATCH_BYTES,
  KIB,
  MAX_PARTITIONS_PER_BROKER,
  MetaqError,
  MIB,
  type ReplicaProblem,
  type RequestOf,
  toWireError,
} from '@metaq/common/protocol';
import { MAX_BATCH_BYTES } from '@metaq/common/records';
import { formatServer } from '@metaq/common/zookeeper';
import { type Change, makeChange } from '../../api/admin/changes.ts';
import type { Inspector } from '../../api/compressed-batch-checker.ts';
import { Fetch, type FetchAnswer } from '../../api/fetch.ts';
import { countWaiting, describeRetention } from '../../api/metadata.ts';
import { describeLogs, findOffsets } from '../../api/offsets.ts';
import { ProduceLine } from '../../api/produce-queue.ts';
import type { Service } from '../../api/service.ts';
import type { Principal } from '../../security/principal.ts';
import type { ByteBudget } from '../../transport/byte-budget.ts';
import type { Lobby } from '../../transport/pre-auth-connections.ts';
import { Outflow, type Reservation } from '../../transport/reply-memory.ts';
import { Intake, SMALL_FRAME_BYTES } from '../../transport/request-memory.ts';
import type { Transport } from '../../transport/sockets.ts';
import { checkAddressee, isFromOutside, welcome } from './hello.ts';
import { authorize } from './request-rules.ts';
import { parseRequest, type Request } from './request-schemas.ts';

export interface SessionHost {
  readonly service: Service;
  /** For requests, from their first byte until their batches are durable. */
  readonly intake: ByteBudget;
  /** For fetch replies. */
  readonly outflow: ByteBudget;
  readonly inspector: Inspector;
  /** Absent while anybody may connect. */
  readonly lobby: Lobby | undefined;
  announceProblem(): void;
  /** The time that stalls are measured by. */
  runningMs(): number;
  onClose(session: Session): void;
}

const HEARTBEAT_MS = 2000;
/** Long, since a client's own code may block its event loop. */
const SILENCE_MS = 60_000;
/** An idle client sends a heartbeat every 10 s. */
const IN_TOUCH_MS = 12_000;
/** Beyond these, the connection is not read until some replies have left. */
const MAX_UNANSWERED = 1024;
const MAX_FETCHED_PARTITIONS = 4 * MAX_PARTITIONS_PER_BROKER;
/** Enough for a hello. */
const STRANGER_LIMITS = { maxHeaderBytes: 4 * KIB, maxBodyBytes: 0 };

export interface Peer {
  address: string;
  port: number | undefined;
}

/** One client's connection. */
export class Session {
  readonly #host: SessionHost;
  readonly #service: Service;
  readonly #channel: Channel;
  readonly #address: string;
  readonly #peer: string;
  readonly #leaveLobby: (() => void) | undefined;
  readonly #intake: Intake;
  readonly #outflow: Outflow;
  readonly #line: ProduceLine;
  readonly #fetches = new Set<Fetch>();
  readonly #limits: FrameReaderOptions['limits'];
  /** The storage id of the other end, if that is a replica and not a client. */
  #replica: string | undefined;
  /** Set once it has been greeted. */
  #who: Principal | undefined;
  #hasSaidHello = false;
  #isFromOutside = false;
  #watchesProblem = false;
  #unanswered = 0;
  #fetchedPartitions = 0;
  #isWaitingForSyncs = false;

  constructor(host: SessionHost, { address, port }: Peer, open: Transport) {
    const { pool, logger } = host.service;
    this.#host = host;
    this.#service = host.service;
    this.#address = address;
    this.#peer = formatServer({ host: address, port: Number(port) });
    this.#leaveLobby = host.lobby?.enter(address, () => this.#channel.close(notGreeted()));
    const nowMs = (): number => host.runningMs();
    this.#intake = new Intake(host.intake, pool, {
      nowMs,
      bytesRead: () => this.#channel.socket.bytesRead,
      onChange: () => this.#pace(),
    });
    this.#outflow = new Outflow(host.outflow, nowMs);
    this.#line = new ProduceLine(host.service, host.inspector, () => this.#pace());
    this.#limits = host.lobby ? { ...STRANGER_LIMITS } : this.#frameLimits();
    this.#channel = new Channel({
      open,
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
        this.#leaveLobby?.();
        this.#intake.close();
        this.#line.close();
        this.wakeFetches();
        host.onClose(this);
      },
    });
  }

  get isClient(): boolean {
    return this.#who !== undefined && this.#replica === undefined;
  }

  /** Whether it shows that clients can reach this replica. */
  get isClientInTouch(): boolean {
    return this.#isFromOutside && this.#channel.unheardMs < IN_TOUCH_MS;
  }

  /** Closes the connection if it has sat on memory that others are waiting for since before `limitMs`. */
  evictIfStalled(limitMs: number): void {
    if (!this.#intake.isStalled(limitMs) && !this.#outflow.isStalled(limitMs)) return;
    this.#service.logger.warn(
      { client: this.#peer },
      'Closing a connection that is too slow, while others wait for its memory',
    );
    this.#channel.close(new MetaqError('CONNECTION_LOST', 'it was too slow'));
  }

  /** After a reload. Each request is checked anew, so only those that wait need a nudge. */
  recheck(): void {
    const text = 'Its user has been removed, or has another password.';
    if (this.#who?.isRevoked) this.end(new MetaqError('UNAUTHENTICATED', text, { outcome: 'unknown' }));
    else this.wakeFetches();
  }

  tellProblem(problem: ReplicaProblem | null): void {
    if (this.#watchesProblem) this.#channel.send([0, null, { problem }]);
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
    if (!this.#who && bytes > SMALL_FRAME_BYTES) throw notGreeted();
    // Producers may hold the whole budget while they wait for this very replica. Its sender bounds what it sends.
    return this.#replica === undefined ? this.#intake.take(bytes) : this.#service.pool.take(bytes);
  }

  #receive(header: unknown, body: Buffer): void {
    if (!Array.isArray(header) || !Number.isSafeInteger(header[0]) || typeof header[1] !== 'string') {
      throw new MetaqError('BAD_FRAME', "A frame's header is not an id, a type and a request.");
    }
    const [id, type, fields] = header as [number, string, unknown];
    const who = this.#who;
    if (!who) {
      if (type !== 'hello' || this.#hasSaidHello) throw notGreeted();
      this.#hasSaidHello = true;
      this.#logIn(id, fields);
      return;
    }
    if (this.#replica !== undefined && type === 'replicate') {
      this.#service.replication.receive(this.#replica, fields, body);
      return;
    }
    if (++this.#unanswered === MAX_UNANSWERED) this.#pace();
    try {
      const request = parseRequest(type, fields);
      authorize(who, request, this.#service);
      this.#handle(id, who, request, body)?.catch((error) => this.#refuse(id, error));
    } catch (error) {
      this.#refuse(id, error);
    }
  }

  #handle(id: number, who: Principal, { type, request }: Request, body: Buffer): Promise<void> | undefined {
    const answer = (reply: unknown): undefined =>
      void this.#channel.send([id, null, reply], [], this.#onAnswered);
    switch (type) {
      case 'hello':
        checkAddressee(this.#service, request);
        return answer(welcome(this.#service, request, who));
      case 'produce':
        return void this.#produce(who, request, body, answer);
      case 'endTransaction':
        return this.#service.staging.end(request).then(answer);
      case 'fetch':
        return this.#fetch(id, new Fetch(this.#service, who, request));
      case 'wake':
        this.wakeFetches();
        return answer({});
      case 'administer':
        return answer({});
      case 'offsets':
        return findOffsets(this.#service, who, request).then(answer);
      case 'configureTopic':
      case 'deleteTopic':
      case 'syncTopic':
      case 'setDrain':
      case 'removeBroker':
      case 'removeReplica':
        return makeChange(this.#service, { type, request } as Change).then(() => answer({}));
      case 'reload':
        return this.#service.reloader.reload().then(answer);
      case 'describeLogs':
        return describeLogs(this.#service, who, request).then(answer);
      case 'describeRetention':
        return answer(describeRetention(this.#service, request));
      case 'countWaiting':
        return countWaiting(this.#service, request).then(answer);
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

  /** Unless a password has to be checked it does not yield, so requests may follow the hello at once. */
  #logIn(id: number, fields: unknown): void {
    const { users } = this.#service.security;
    const refuse = (error: unknown): void => this.end(this.#service.asFailure(error));
    try {
      const hello = parseRequest('hello', fields).request as RequestOf<'hello'>;
      checkAddressee(this.#service, hello);
      const known = users.recognize(hello.auth);
      if (known) this.#admit(id, hello, known);
      else
        users
          .authenticate(hello.auth, this.#address)
          .then((who) => this.#admit(id, hello, who))
          .catch(refuse);
    } catch (error) {
      refuse(error);
    }
  }

  #admit(id: number, hello: RequestOf<'hello'>, who: Principal): void {
    const reply = welcome(this.#service, hello, who);
    // First, so that every later change is one from what this reply says.
    this.#host.announceProblem();
    this.#watchesProblem = hello.watchesProblem === true;
    this.#who = who;
    this.#isFromOutside = isFromOutside(hello);
    this.#replica = hello.replicas?.from;
    Object.assign(this.#limits, this.#frameLimits());
    this.#leaveLobby?.();
    this.#channel.send([id, null, reply]);
  }

  #frameLimits(): FrameReaderOptions['limits'] {
    // A replica's report lists every partition, and its `maxMessageSize` may differ.
    if (this.#replica !== undefined) return { maxHeaderBytes: 32 * MIB, maxBodyBytes: MAX_BATCH_BYTES + MIB };
    return {
      maxHeaderBytes: MIB,
      // Twice what a fetch of every partition has.
      maxHeaderItems: 8 * MAX_PARTITIONS_PER_BROKER,
      maxBodyBytes: this.#service.settings.maxMessageSize + 2 * FULL_BATCH_BYTES,
    };
  }

  #produce(
    who: Principal,
    request: RequestOf<'produce'>,
    body: Buffer,
    answer: (reply: unknown) => void,
  ): void {
    const { intake } = this.#host;
    const bytes = body.length;
    this.#line.add(who, request, body, (reply) => {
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
    const { reply, body, release, reservation } = await this.#readWhenReady(fetch);
    this.#fetches.delete(fetch);
    this.#fetchedPartitions -= fetch.partitionCount;
    this.#outflow.startSending(
      reservation,
      body.reduce((sum, part) => sum + part.length, 0),
    );
    this.#channel.send([id, null, reply], body, () => {
      release();
      this.#outflow.release(reservation);
      this.#onAnswered();
    });
  }

  async #readWhenReady(fetch: Fetch): Promise<FetchAnswer & { reservation: Reservation }> {
    for (;;) {
      await fetch.wait();
      const reservation = await this.#outflow.reserve(fetch.memoryBytes);
      const answer = await fetch.read((bytes) => this.#outflow.tryToCover(reservation, bytes));
      if (answer) return { ...answer, reservation };
      this.#outflow.release(reservation);
    }
  }

  #refuse(id: number, error: unknown): void {
    this.#channel.send([id, toWireError(this.#service.asFailure(error))], [], this.#onAnswered);
  }

  readonly #onAnswered = (): void => {
    if (this.#unanswered-- === MAX_UNANSWERED) queueMicrotask(() => this.#pace());
  };

  #pace(): void {
    const isBusy = this.#isWaitingForSyncs || this.#line.isFull || this.#unanswered >= MAX_UNANSWERED;
    // A frame that has its memory is read to its end, or the broker's own wait would count as the client's stall.
    this.#channel.hold(isBusy && this.#intake.sinceMs === undefined);
  }
}

function notGreeted(): MetaqError {
  return new MetaqError('BAD_FRAME', 'A connection must begin with a hello request.');
}
