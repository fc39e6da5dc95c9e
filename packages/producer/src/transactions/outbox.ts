import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Holder, Staged } from '@metaq/common/client';
import { backoffMs, FULL_BATCH_BYTES, hasCode, MetaqError, MIB, RecordDraft } from '@metaq/common/protocol';
import type { Context } from '../context.ts';
import type { SendOptions, StagedResult } from '../message.ts';
import type { Destination, TopicRouter } from '../routing/topic-router.ts';
import { aborted, failureOf, refusalOf } from '../settling/failures.ts';
import { type Part, sendWave, type Unstaged } from './wave.ts';

export interface OutboxOptions {
  context: Context;
  routerOf(topic: string): TopicRouter;
  token: string;
  /** If the caller chose one, so that a broker can refuse it. */
  timeoutMs: number | undefined;
  /** A message has failed, and with it the transaction. */
  onFailure(reason: MetaqError): void;
}

export const MAX_TRANSACTION_BYTES = 1024 * MIB;
const MAX_WAVE_MESSAGES = 8192;
/** These may come from a route that is out of date. */
const STALE_ROUTES = ['UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'PUBLISH_REFUSED'];
const MAX_STALE_WAVES = 5;

/**
 * Stages one transaction's messages, a wave at a time. Each wave is routed anew, and begins with what the
 * last one failed to stage. So a key's messages keep their order, whatever happens to their routes.
 */
export class Outbox implements Holder {
  /** The brokers that were sent anything. */
  readonly reached = new Set<number>();
  hasKeys = false;
  messages = 0;
  firstSentMs = Number.POSITIVE_INFINITY;
  readonly #options: OutboxOptions;
  readonly #beganMs = performance.now();
  readonly #holders = new Set<number>();
  readonly #withdrawn: number[] = [];
  /** In the order sent, those of the wave under way too. */
  #unstaged: Unstaged[] = [];
  #staging: Promise<void> | undefined;
  #parts = 0;
  #bytes = 0;
  #obstacle: string | MetaqError = 'No broker has answered.';
  #isClosed = false;

  constructor(options: OutboxOptions) {
    this.#options = options;
  }

  get staged(): Staged {
    return { brokers: [...this.#holders], withdrawn: this.#withdrawn, messages: this.messages };
  }

  /** If it throws, the message was not taken. */
  add(topic: string, value: unknown, options: SendOptions | undefined): Promise<StagedResult> {
    const { context, routerOf } = this.#options;
    const draft = new RecordDraft(value, options, routerOf(topic).maxValueBytes);
    if (this.#bytes + draft.bytes > MAX_TRANSACTION_BYTES)
      throw new MetaqError('LIMIT_EXCEEDED', `A transaction may hold ${MAX_TRANSACTION_BYTES} bytes.`);
    const number = context.ledger.admitStaged(draft.bytes);
    draft.detach();
    this.#bytes += draft.bytes;
    if (this.messages++ === 0) this.firstSentMs = performance.now();
    this.hasKeys ||= draft.key !== undefined;
    let resolve!: Unstaged['resolve'];
    const promise = new Promise<StagedResult>((settle) => {
      resolve = settle;
    });
    const deadline = context.deadlines.next();
    this.#unstaged.push({
      topic,
      draft,
      options: options && { ...options },
      number,
      deadline,
      promise,
      resolve,
    });
    this.#staging ??= this.#stageAll();
    return promise;
  }

  /** Resolves when every message has been staged or has failed. */
  async drained(): Promise<void> {
    await this.#unstaged.at(-1)?.promise.catch(() => {});
    if (this.#unstaged.length > 0) await this.drained();
  }

  expire(nowMs: number): void {
    const { context, onFailure } = this.#options;
    const signal = this.#unstaged.find(({ options }) => options?.signal?.aborted)?.options?.signal;
    if (signal) onFailure(aborted(signal));
    else if (this.#unstaged[0] && this.#unstaged[0].deadline.atMs <= nowMs)
      onFailure(context.deadlines.expired(this.#obstacle));
  }

  /** Fails what is not staged. The transaction reports that too, so a caller need not await each send. */
  close(reason: MetaqError): void {
    const { ids, ledger } = this.#options.context;
    this.#isClosed = true;
    for (const { draft, number, promise, resolve } of this.#unstaged.splice(0)) {
      promise.catch(() => {});
      resolve(Promise.reject(failureOf(reason, 'not-written', draft.id ?? ids.of(number))));
      ledger.settleStaged([number], draft.bytes, reason);
    }
  }

  async #stageAll(): Promise<void> {
    const { context, token, timeoutMs, onFailure } = this.#options;
    try {
      await nextTurn();
      for (let failures = 0; this.#unstaged.length > 0; ) {
        const parts = this.#nextWave();
        if (parts.length === 0) await this.#awaitRoute();
        const ageMs = Math.ceil(performance.now() - this.#beganMs);
        await sendWave(context, parts, ({ number }) =>
          timeoutMs ? [token, number, ageMs, timeoutMs] : [token, number, ageMs],
        );
        if (this.#isClosed) break;
        failures = this.#settle(parts, failures) ? 0 : failures + 1;
        if (failures > 0) await sleep(backoffMs(failures, 5, 500));
      }
    } catch (error) {
      onFailure(refusalOf(error));
    }
    this.#staging = undefined;
  }

  /** The oldest messages, up to the first that has no destination yet. */
  #nextWave(): Part[] {
    const parts = new Map<Destination, Part>();
    const locators = new Map<string, ReturnType<TopicRouter['locator']>>();
    let bytes = 0;
    let count = 0;
    for (const message of this.#unstaged) {
      const { topic, draft, options } = message;
      bytes += draft.bytes;
      if (++count > 1 && (bytes > FULL_BATCH_BYTES || count > MAX_WAVE_MESSAGES)) break;
      if (options?.signal?.aborted) throw aborted(options.signal);
      let locate = locators.get(topic);
      if (!locate) {
        locate = this.#options.routerOf(topic).locator();
        locators.set(topic, locate);
      }
      const destination = locate(draft, options);
      if (!destination) break;
      let part = parts.get(destination);
      if (!part) {
        part = { number: this.#parts++, destination, messages: [], bytes: 0 };
        parts.set(destination, part);
        this.reached.add(destination.brokerId);
      }
      part.messages.push(message);
      part.bytes += draft.bytes;
    }
    return [...parts.values()];
  }

  /** Throws if the first message's topic is refused. */
  async #awaitRoute(): Promise<void> {
    const { topic } = this.#unstaged[0] as Unstaged;
    await this.#options.routerOf(topic).partitions();
  }

  /** Says whether the wave got through whole. It throws if a part can never be staged. */
  #settle(parts: readonly Part[], failures: number): boolean {
    const { ids, ledger } = this.#options.context;
    const failed = parts.filter(({ failure }) => failure);
    for (const { number, failure } of failed as Required<Part>[]) {
      if (!failure.retriable && !(hasCode(failure, ...STALE_ROUTES) && failures < MAX_STALE_WAVES))
        throw failure;
      if (failure.outcome === 'unknown') this.#withdrawn.push(number);
      this.#obstacle = failure;
    }
    let count = 0;
    for (const { destination, messages, bytes, failure } of parts) {
      count += messages.length;
      if (failure) continue;
      const { brokerId, partition } = destination;
      this.#holders.add(brokerId);
      for (const { draft, number, resolve } of messages)
        resolve({ id: draft.id ?? ids.of(number), partition });
      ledger.settleStaged(
        messages.map(({ number }) => number),
        bytes,
      );
    }
    const again = failed.flatMap(({ messages }) => messages).sort((a, b) => a.number - b.number);
    this.#unstaged = again.concat(this.#unstaged.slice(count));
    return parts.length > 0 && failed.length === 0;
  }
}
