import { nextTurn, performance, sleep } from '@metaq/common/async';
import type { Connection, StagedSummary, TransactionActivity } from '@metaq/common/client';
import { backoffMs, MetaqError, MIB } from '@metaq/common/protocol';
import { RecordDraft } from '@metaq/common/records';
import { readResult } from '../batching/broker-sender.ts';
import type { Context } from '../context.ts';
import type { MessageFields, StagedResult } from '../message.ts';
import type { TopicRouter } from '../routing/topic-router.ts';
import { aborted, mayBeStaleRoute, refusalOf } from '../settling/failures.ts';
import type { Part } from './part.ts';
import { Wave } from './wave.ts';

export interface OutboxOptions {
  context: Context;
  routerOf(topic: string): TopicRouter;
  token: string;
  /** If the caller chose one, so that a broker can refuse it. */
  timeoutMs: number | undefined;
  /** A message has failed, and with it the transaction. */
  onFailure(reason: MetaqError): void;
}

interface Setback {
  part: Part;
  /** The part's place in the transaction. */
  number: number;
  failure: MetaqError;
}

const MAX_TRANSACTION_BYTES = 1024 * MIB;
const MAX_STALE_ATTEMPTS = 5;

/**
 * Stages one transaction's messages, a wave at a time. No wave leaves before the one ahead of it is staged whole.
 * So a key's messages keep their order, whatever happens to their routes.
 */
export class Outbox implements TransactionActivity {
  /** The brokers that were sent anything. */
  readonly reached = new Set<number>();
  hasKeys = false;
  messages = 0;
  lastPartition: string | undefined;
  firstSentMs = Number.POSITIVE_INFINITY;
  readonly #options: OutboxOptions;
  readonly #beganMs = performance.now();
  readonly #holders = new Set<number>();
  readonly #withdrawn: number[] = [];
  /** Those that are not staged, the oldest first. */
  readonly #waves: Wave[] = [];
  #isStaging = false;
  #parts = 0;
  #bytes = 0;
  #obstacle: string | MetaqError = 'No broker has answered.';

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  get staged(): StagedSummary {
    return { brokers: [...this.#holders], withdrawn: this.#withdrawn, messages: this.messages };
  }

  /** If it throws, the message was not taken, and the outbox must be closed. */
  add(topic: string, value: unknown, options: MessageFields | undefined): Promise<StagedResult> {
    const { context, routerOf } = this.#options;
    const router = routerOf(topic);
    const draft = new RecordDraft(value, options, router.maxValueBytes);
    if (this.#bytes + draft.bytes > MAX_TRANSACTION_BYTES)
      throw new MetaqError('LIMIT_EXCEEDED', `A transaction may hold ${MAX_TRANSACTION_BYTES} bytes.`);
    let wave = this.#waves.at(-1);
    if (!wave?.accepts(topic, router, draft)) {
      wave = new Wave(context, routerOf);
      this.#waves.push(wave);
      if (!this.#isStaging) void this.#stageAll();
    }
    const promise = wave.add(topic, draft, options);
    this.#bytes += draft.bytes;
    if (this.messages++ === 0) this.firstSentMs = performance.now();
    this.hasKeys ||= draft.key !== undefined;
    return promise;
  }

  /** Resolves when every message has been staged or has failed. */
  async drained(): Promise<void> {
    while (this.#waves.length > 0) await this.#waves.at(-1)?.ended;
  }

  expire(nowMs: number): void {
    const { context, onFailure } = this.#options;
    const signal = this.#waves.find((wave) => wave.abortedSignal)?.abortedSignal;
    if (signal) onFailure(aborted(signal));
    else if (this.#waves[0] && this.#waves[0].deadline.atMs <= nowMs)
      onFailure(context.deadlines.expired(this.#obstacle));
  }

  /** Fails what is not staged. */
  close(reason: MetaqError): void {
    for (const wave of this.#waves.splice(0)) wave.end(reason);
  }

  async #stageAll(): Promise<void> {
    this.#isStaging = true;
    try {
      await nextTurn();
      for (let failures = 0, wave = this.#waves[0]; wave; wave = this.#waves[0]) {
        failures = (await this.#advance(wave, failures)) ? 0 : failures + 1;
        if (failures > 0) await sleep(backoffMs(failures, 5, 500));
      }
    } catch (error) {
      this.#options.onFailure(refusalOf(error));
    }
    this.#isStaging = false;
  }

  /** Sends what it can of a wave, and says whether all that got through. It throws if the wave never will. */
  async #advance(wave: Wave, failures: number): Promise<boolean> {
    const { abortedSignal } = wave;
    if (abortedSignal) throw aborted(abortedSignal);
    const parts = wave.depart();
    if (parts.length === 0) {
      // This throws if the topic is refused.
      await this.#options.routerOf(wave.awaitedTopic as string).partitions();
      return false;
    }
    const brokerIds = new Set(parts.map(({ destination }) => destination.brokerId));
    const setbacks = (await Promise.all(Array.from(brokerIds, (id) => this.#send(id, parts)))).flat();
    if (wave !== this.#waves[0]) return true;

    for (const { number, failure } of setbacks) {
      if (!failure.retriable && !(mayBeStaleRoute(failure) && failures < MAX_STALE_ATTEMPTS)) throw failure;
      if (failure.outcome === 'unknown') this.#withdrawn.push(number);
      this.#obstacle = failure;
    }
    if (setbacks.length > 0) wave.takeBack(setbacks.map(({ part }) => part));
    else if (wave.awaitedTopic === undefined) this.#waves.shift()?.end();
    return setbacks.length === 0;
  }

  /** Sends a broker its share of `all` in one request. It never rejects. */
  async #send(brokerId: number, all: readonly Part[]): Promise<Setback[]> {
    const { context, token, timeoutMs } = this.#options;
    const parts = all.filter(({ destination }) => destination.brokerId === brokerId);
    const first = this.#parts;
    const ageMs = Math.ceil(performance.now() - this.#beganMs);
    this.#parts += parts.length;
    this.reached.add(brokerId);
    let results: (number | MetaqError)[];
    try {
      const connection = connectionTo(context, brokerId);
      const partitions = parts.map(({ destination }) => destination.ref);
      const body = parts.flatMap((part, place) =>
        part.encode(timeoutMs ? [token, first + place, ageMs, timeoutMs] : [token, first + place, ageMs]),
      );
      const { reply } = await connection.request('produce', { partitions }, body);
      results = parts.map((_, place) => readResult(reply?.results?.[place]));
    } catch (error) {
      results = parts.map(() => error as MetaqError);
    }
    return parts.flatMap((part, place) => {
      const failure = results[place] as number | MetaqError;
      if (typeof failure !== 'number') return { part, number: first + place, failure };
      this.#holders.add(brokerId);
      this.lastPartition = part.destination.partition;
      part.recycle();
      return [];
    });
  }
}

function connectionTo({ cluster }: Context, brokerId: number): Connection {
  const link = cluster.link(brokerId);
  if (link.status === 'up') return link.connection;
  if (link.status === 'down') throw link.reason;
  throw new MetaqError('BROKER_UNAVAILABLE', `Broker ${brokerId} has not answered.`, {
    outcome: 'not-written',
  });
}
