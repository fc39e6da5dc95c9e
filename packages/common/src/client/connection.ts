import {
  FrameChannel,
  fromWireError,
  MetaqError,
  MIB,
  type NoticeHeader,
  type ReplicaPair,
  type ReplicaProblem,
  type ReplyHeader,
  type ReplyOf,
  type RequestOf,
  type RequestType,
  WIRE_VERSION,
} from '../protocol/index.ts';
import { BATCH_VERSION, MAX_BATCH_BYTES } from '../records/index.ts';
import { formatServer } from '../zookeeper/index.ts';
import type { BrokerAccess } from './access.ts';
import { dial, explainLoss } from './dial.ts';
import { checkReply } from './reply-check.ts';

export interface BrokerTarget extends BrokerAccess {
  host: string;
  port: number;
  /** With these ids, any other broker that listens at the address refuses the connection. */
  brokerId?: number;
  clusterId?: string;
  /** With a replica id, that replica accepts the connection even if it does not lead. */
  replicaId?: number;
  replicas?: ReplicaPair;
}

export interface BrokerReply<Type extends RequestType> {
  reply: ReplyOf<Type>;
  /** The caller may keep the body, since its memory is not reused. */
  body: Buffer;
}

interface Pending {
  type: RequestType;
  resolve(answer: BrokerReply<never>): void;
  reject(error: MetaqError): void;
}

const HEARTBEAT_MS = 10_000;
const SILENCE_MS = 6_000;

/** This is one connection to one broker, and matches replies to the requests in flight. It never reconnects. */
export class BrokerConnection {
  /** Resolves to the broker's reply to the first `hello` request, and rejects if the connection closes first. */
  readonly greeting: Promise<ReplyOf<'hello'>>;
  /** Says why the broker accepts no messages at the moment. The broker pushes each change to the client. */
  problem: ReplicaProblem | null = null;
  readonly #channel: FrameChannel;
  readonly #name: string;
  readonly #hello: RequestOf<'hello'>;
  /**
   * Holds the requests in flight by id. It is not a Map, because each table that a Map outgrows keeps its entries, and
   * so every reply, alive until the next full garbage collection.
   */
  #pending: Record<number, Pending> = Object.create(null);
  #lastId = 0;
  #closedBy: MetaqError | undefined;

  /** `onClose` is called once, before the requests in flight are rejected. */
  constructor(
    { host, port, tls, auth, ...expected }: BrokerTarget,
    onClose: (reason: MetaqError) => void = () => {},
  ) {
    this.#name = `${expected.brokerId === undefined ? 'The broker' : `Broker ${expected.brokerId}`} at ${formatServer({ host, port })}`;
    this.#channel = new FrameChannel({
      open: (onread) => dial(host, port, tls, onread),
      heartbeatMs: HEARTBEAT_MS,
      silenceMs: SILENCE_MS,
      limits: { maxHeaderBytes: 8 * MIB, maxBodyBytes: MAX_BATCH_BYTES },
      onFrame: (header, body) => this.#receive(header as ReplyHeader, body),
      onBadFrame: (reason) => this.#channel.close(reason),
      onClose: (reason) => {
        const { code, message, cause, outcome = 'unknown' } = explainLoss(this.#channel.socket, reason);
        const text = `${this.#name} is not available: ${message.replace(/(?<![.?])$/, '.')}`;
        this.#closedBy = new MetaqError(code, text, { outcome: 'not-written', cause });
        onClose(this.#closedBy);
        const lost = new MetaqError('CONNECTION_LOST', text, { outcome, cause: this.#closedBy });
        for (const { reject } of Object.values(this.#pending)) reject(lost);
        this.#pending = Object.create(null);
      },
    });
    const { brokerId, clusterId, replicaId, replicas } = expected;
    this.#hello = {
      versions: [WIRE_VERSION],
      brokerId,
      clusterId,
      replicaId,
      replicas,
      auth,
      watchesProblem: !replicas,
      batchVersion: BATCH_VERSION,
    };
    this.greeting = this.greet();
  }

  get isClosed(): boolean {
    return this.#closedBy !== undefined;
  }

  /** Sends a `hello` request, to learn the broker's current status. A refusal closes the connection. */
  greet(): Promise<ReplyOf<'hello'>> {
    return this.request('hello', this.#hello).then(
      ({ reply }) => reply,
      (error: MetaqError) => {
        this.#channel.close(error);
        throw this.#closedBy;
      },
    );
  }

  /**
   * Rejects with the broker's refusal, or with `CONNECTION_LOST`. The error's outcome is `unknown` if the
   * broker may have acted. `body` must stay as it is until this settles.
   */
  request<Type extends RequestType>(
    type: Type,
    request: RequestOf<Type>,
    body?: readonly Buffer[],
  ): Promise<BrokerReply<Type>> {
    return new Promise((resolve, reject) => {
      if (this.#closedBy) throw this.#closedBy;
      const id = ++this.#lastId;
      this.#channel.send([id, type, request], body);
      this.#pending[id] = { type, resolve, reject };
    });
  }

  /** Writes the buffered requests to the socket now, instead of at the end of the current tick. */
  flush(): void {
    this.#channel.socket.uncork();
  }

  /** Sends a frame that gets no reply. `body` must not change until `onWritten` is called. */
  notify(header: NoticeHeader, body: readonly Buffer[], onWritten?: () => void): void {
    this.#channel.send(header, body, onWritten);
  }

  close(reason = 'this client closed the connection'): void {
    this.#channel.close(new MetaqError('CONNECTION_LOST', reason));
  }

  #receive(header: ReplyHeader, body: Buffer): void {
    const [id, error, reply] = header;
    const pending = this.#pending[id];
    checkReply(header, pending?.type);
    if (id === 0 && error) {
      this.#channel.close(fromWireError(error));
      return;
    }
    if (id === 0) {
      this.problem = (reply as { problem: ReplicaProblem | null }).problem;
      return;
    }
    if (!pending) throw new MetaqError('BAD_FRAME', 'A reply answers no request.');
    delete this.#pending[id];
    // The first hello's reply is read here, not where it is awaited, since a newer status may follow in the same read.
    if (!error && id === 1) this.problem = (reply as ReplyOf<'hello'>).status?.problem ?? null;
    if (error) pending.reject(fromWireError(error));
    else pending.resolve({ reply: reply as never, body });
  }
}
