import { AsyncContextSnapshot } from '@metaq/common/client';
import type { MetaqError } from '@metaq/common/protocol';
import type { BatchingContext } from '../batching/context.ts';
import type { UnbatchedSend } from '../batching/outgoing-batch.ts';
import type { MessageFields } from '../message.ts';
import { withTextFields } from '../message-forms.ts';
import { aborted, failureOf, overtaken, refusalOf } from '../send-errors.ts';

/** Roughly the memory that a waiting message takes beyond what it would take in a batch. */
const UNROUTED_OVERHEAD_BYTES = 400;

export interface UnroutedSend extends UnbatchedSend {
  options?: MessageFields | undefined;
  /** The async context of the `send` call, in which a selector function is later run for the message. */
  sender?: AsyncContextSnapshot;
}

/** Owns the sends of one topic that have no partition yet, and keeps them in the order in which they were made. */
export class UnroutedSends {
  readonly #context: BatchingContext;
  #sends: UnroutedSend[] = [];
  /** A send that is taken back from a partition may be older than those here, so the list is sorted before its next use. */
  #isSorted = true;

  constructor(context: BatchingContext) {
    this.#context = context;
  }

  get isEmpty(): boolean {
    return this.#sends.length === 0;
  }

  /** Adds a send, and copies the value and options, which the caller may change after `send` returns. */
  add(send: UnroutedSend): void {
    send.draft.detach();
    send.options &&= withTextFields(send.options);
    if (typeof this.#context.settings.selector === 'function') send.sender = new AsyncContextSnapshot();
    this.#context.pending.charge(UNROUTED_OVERHEAD_BYTES);
    if (send.number < (this.#sends.at(-1)?.number ?? 0)) this.#isSorted = false;
    this.#sends.push(send);
  }

  /** Offers each send to `route`, which returns whether it queued the send, or throws the error that fails it. */
  release(route: (send: UnroutedSend) => boolean): void {
    this.#filter((send) => {
      try {
        return send.sender ? send.sender.run(() => route(send)) : route(send);
      } catch (error) {
        return refusalOf(error);
      }
    });
  }

  fail(reason: MetaqError): void {
    this.#filter(() => reason);
  }

  /** Fails the sends that are past their deadline, and the later sends with the same keys, to keep key order. */
  expire(nowMs: number, cause: string | MetaqError): void {
    if ((this.#inOrder()[0]?.deadline.atMs ?? Number.POSITIVE_INFINITY) > nowMs) return;
    const expired = this.#context.deadlines.expired(cause);
    const overtaking = overtaken();
    const keys = new Set<string>();
    this.#filter(({ deadline, transaction, draft: { key } }) => {
      if (deadline.atMs > nowMs) return key !== undefined && keys.has(key) && overtaking;
      if (key !== undefined && !transaction) keys.add(key);
      return expired;
    });
  }

  /** Fails the sends with these keys, because earlier messages with the same keys have timed out in a queue. */
  failKeys(keys: ReadonlySet<string | undefined>): void {
    const overtaking = overtaken();
    this.#filter(({ draft }) => keys.has(draft.key) && overtaking);
  }

  dropAborted(): void {
    this.#filter(
      ({ callback: { signal }, transaction }) =>
        transaction?.failure ?? (signal?.aborted === true && aborted(signal)),
    );
  }

  #inOrder(): UnroutedSend[] {
    if (!this.#isSorted) this.#sends.sort((a, b) => a.number - b.number);
    this.#isSorted = true;
    return this.#sends;
  }

  /** Keeps a send if `decide` returns false, drops it if true (it has been queued), and fails it if that is an error. */
  #filter(decide: (send: UnroutedSend) => boolean | MetaqError): void {
    const { ids, pending } = this.#context;
    const sends = this.#inOrder();
    this.#sends = [];
    for (const send of sends) {
      const decision = decide(send);
      if (decision === false) {
        this.#sends.push(send);
        continue;
      }
      pending.charge(-UNROUTED_OVERHEAD_BYTES);
      if (decision === true) continue;
      send.callback.settle(failureOf(decision, 'not-written', send.draft.id ?? ids.of(send.number)));
      pending.settle([send.number], send.draft.bytes, decision, send.transaction);
    }
  }
}
