/** What a test sent and handled, as plain data: histories from several processes can be joined. */

/** The value of a test message. `count` rises with each message of one sender and key. */
export interface Probe {
  id: string;
  sender: string;
  key?: string;
  count: number;
}

/** A program that knows no MessagePack sends only the id of a probe, as text. */
export function idOf(value: Pick<Probe, 'id'> | Buffer | string) {
  return typeof value === 'string' || Buffer.isBuffer(value) ? String(value) : value.id;
}

export interface Place {
  topic?: string;
  partition: string;
  offset: number;
}

export interface Send extends Probe {
  outcome: 'unsettled' | 'acknowledged' | 'not-written' | 'unknown';
  /** Whether the producer may put a second copy in another partition. */
  mayReroute: boolean;
  place?: Place;
  error?: string;
}

export interface TransactionRecord {
  id: string;
  /** It is `unknown` until it has ended, and so also if its process died. */
  outcome: 'committed' | 'aborted' | 'unknown';
  /** The ids of its probes. */
  messages: string[];
}

/** A message as a consumer gets it. */
export interface Found extends Place {
  value: Pick<Probe, 'id'>;
}

export interface Handling extends Place {
  id: string;
  group: string;
  startUs: number;
  /** Absent while the handler runs, and if its process died. */
  endUs?: number;
  /** It timed out or lost its partition, so the next handler of its key need not have waited. */
  isExcused?: boolean;
  isRedriven?: boolean;
}

export interface SendDetails {
  topic?: string;
  key?: string;
  /** True by default for a message without a key. */
  mayReroute?: boolean;
}

export class History {
  readonly sends: Send[] = [];
  readonly transactions: TransactionRecord[] = [];
  readonly handlings: Handling[] = [];
  readonly #sender: string;
  readonly #counts = new Map<string | undefined, number>();

  /** Key order holds within one producer, so each has a history with a name of its own. */
  constructor(sender = 'p') {
    this.#sender = sender;
  }

  /** Gives `send` a new probe to send as its value, and notes the outcome. It never rejects. */
  send(
    send: (probe: Probe) => Promise<{ partition: string; offset: number }>,
    { topic, key, mayReroute = key === undefined }: SendDetails = {},
  ): Promise<Send> {
    const count = (this.#counts.get(key) ?? 0) + 1;
    this.#counts.set(key, count);
    const probe = { id: `${this.#sender}:${this.sends.length}`, sender: this.#sender, key, count };
    const entry: Send = { ...probe, outcome: 'unsettled', mayReroute };
    this.sends.push(entry);
    return send(probe).then(
      ({ partition, offset }) =>
        Object.assign(entry, { outcome: 'acknowledged', place: { topic, partition, offset } }),
      (error) => Object.assign(entry, { outcome: error.outcome ?? 'unknown', error: error.code }),
    );
  }

  /** Gives `commit` new probes to send in one transaction, and notes the outcome. It rejects if that does. */
  async transaction(
    commit: (probes: Pick<Probe, 'id'>[]) => Promise<unknown>,
    { count, onChange }: { count: number; onChange?: (record: TransactionRecord) => void },
  ): Promise<void> {
    const id = `${this.#sender}:t${this.transactions.length}`;
    const messages = Array.from({ length: count }, (_, index) => `${id}:${index}`);
    const record: TransactionRecord = { id, outcome: 'unknown', messages };
    this.transactions.push(record);
    onChange?.(record);
    try {
      await commit(messages.map((id) => ({ id })));
      record.outcome = 'committed';
    } catch (error) {
      if (error.outcome === 'not-written') record.outcome = 'aborted';
      throw error;
    } finally {
      onChange?.(record);
    }
  }

  /** Notes that a handler has begun. */
  start({ value, topic, partition, offset }: Found, group = ''): Handling {
    const handling = { id: value.id, group, topic, partition, offset, startUs: nowUs() };
    this.handlings.push(handling);
    return handling;
  }

  end(handling: Handling, { isExcused = false } = {}): void {
    handling.endUs = nowUs();
    handling.isExcused = isExcused;
  }

  /** Wraps a consumer's handler. One whose signal has been aborted by its end is excused. */
  handler<Message extends Found, Context extends { signal: AbortSignal }>(
    work: (message: Message, context: Context) => unknown = () => {},
    group = '',
  ): (message: Message, context: Context) => Promise<void> {
    return async (message, context) => {
      const handling = this.start(message, group);
      try {
        await work(message, context);
      } finally {
        this.end(handling, { isExcused: context.signal.aborted });
      }
    };
  }
}

/** This clock is the same in every process of a machine. */
function nowUs(): number {
  return Number(process.hrtime.bigint()) / 1000;
}
