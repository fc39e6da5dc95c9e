import { ContextSnapshot } from '@metaq/common/client';
import type { MetaqError } from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import type { Context } from '../context.ts';
import type { MessageFields } from '../message.ts';
import type { Deadline } from '../settling/deadlines.ts';
import { aborted, failureOf, overtaken, refusalOf } from '../settling/failures.ts';
import type { Waiter } from '../settling/waiter.ts';

/** About what a message takes here, beyond what it would in a batch. */
const HELD_OVERHEAD_BYTES = 400;

export interface HeldSend {
  draft: RecordDraft;
  options: MessageFields | undefined;
  number: number;
  deadline: Deadline;
  waiter: Waiter;
  /** The async context of its `send`, if a selector will be asked about it. */
  sender?: ContextSnapshot;
}

/** The sends of one topic that have no partition yet, oldest first. */
export class HeldSends {
  readonly #context: Context;
  #sends: HeldSend[] = [];
  /** A send that is taken back from a partition is older than some that are here already. */
  #isSorted = true;

  constructor(context: Context) {
    this.#context = context;
  }

  get isEmpty(): boolean {
    return this.#sends.length === 0;
  }

  /** Copies what the caller may change once `send` has returned. */
  add(send: HeldSend): void {
    send.draft.detach();
    send.options &&= {
      ...send.options,
      ...(send.options.headers && { headers: { ...send.options.headers } }),
    };
    if (typeof this.#context.settings.selector === 'function') send.sender = new ContextSnapshot();
    this.#context.ledger.charge(HELD_OVERHEAD_BYTES);
    if (send.number < (this.#sends.at(-1)?.number ?? 0)) this.#isSorted = false;
    this.#sends.push(send);
  }

  /** Offers each send in turn to `place`, which says whether it took it, or throws the reason to fail it. */
  release(place: (send: HeldSend) => boolean): void {
    this.#sift((send) => {
      try {
        return send.sender ? send.sender.run(() => place(send)) : place(send);
      } catch (error) {
        return refusalOf(error);
      }
    });
  }

  fail(reason: MetaqError): void {
    this.#sift(() => reason);
  }

  /** Fails what is overdue, and with it the later sends that have the same keys. */
  expire(nowMs: number, cause: string | MetaqError): void {
    if ((this.#inOrder()[0]?.deadline.atMs ?? Number.POSITIVE_INFINITY) > nowMs) return;
    const expired = this.#context.deadlines.expired(cause);
    const overtaking = overtaken();
    const keys = new Set<string>();
    this.#sift(({ deadline, draft: { key } }) => {
      if (deadline.atMs > nowMs) return key !== undefined && keys.has(key) && overtaking;
      if (key !== undefined) keys.add(key);
      return expired;
    });
  }

  /** Earlier sends with these keys have expired elsewhere. */
  failKeys(keys: ReadonlySet<string | undefined>): void {
    const overtaking = overtaken();
    this.#sift(({ draft }) => keys.has(draft.key) && overtaking);
  }

  dropAborted(): void {
    this.#sift(({ waiter: { signal } }) => signal?.aborted === true && aborted(signal));
  }

  #inOrder(): HeldSend[] {
    if (!this.#isSorted) this.#sends.sort((a, b) => a.number - b.number);
    this.#isSorted = true;
    return this.#sends;
  }

  /** A send stays if `judge` returns false, has been taken if true, and otherwise fails. */
  #sift(judge: (send: HeldSend) => boolean | MetaqError): void {
    const { ids, ledger } = this.#context;
    const sends = this.#inOrder();
    this.#sends = [];
    for (const send of sends) {
      const verdict = judge(send);
      if (verdict === false) {
        this.#sends.push(send);
        continue;
      }
      ledger.charge(-HELD_OVERHEAD_BYTES);
      if (verdict === true) continue;
      send.waiter.settle(failureOf(verdict, 'not-written', send.draft.id ?? ids.of(send.number)));
      ledger.settle([send.number], send.draft.bytes, verdict);
    }
  }
}
