import { ContextSnapshot } from '@metaq/common/client';
import { FULL_BATCH_BYTES, type MetaqError, type Partition } from '@metaq/common/protocol';
import type { RecordDraft } from '@metaq/common/records';
import type { Context } from '../context.ts';
import type { MessageFields, StagedResult } from '../message.ts';
import type { Destination, TopicRouter } from '../routing/topic-router.ts';
import type { Deadline } from '../settling/deadlines.ts';
import { failureOf } from '../settling/failures.ts';
import { Part } from './part.ts';
import { type Outcomes, StagedSend } from './staged-send.ts';

/** A message that is in no part. */
interface Unrouted {
  index: number;
  topic: string;
  draft: RecordDraft;
}

/** A topic's routes at one revision, and the parts that were made by them. */
interface Routing {
  topic: string;
  router: TopicRouter;
  revision: number;
  locate: ReturnType<TopicRouter['locator']>;
  parts: Map<Destination, Part>;
}

const MAX_MESSAGES = 8192;

/**
 * Messages of a transaction that are staged together. Each is written straight into the part for its destination,
 * and no object is kept for it. All the parts that leave together were routed at one revision, so a
 * key's messages share a part, and keep their order whichever parts fail.
 */
export class Wave implements Outcomes {
  readonly deadline: Deadline;
  /** Resolves when it has been staged or has failed. */
  readonly ended: Promise<void>;
  /** It takes no more messages once any have left. */
  hasLeft = false;
  readonly #context: Context;
  readonly #routerOf: (topic: string) => TopicRouter;
  readonly #routings = new Map<string, Routing>();
  /** Most sends go where the one before went. */
  #latest: Routing | undefined;
  /** In order, and all after those of the parts. */
  #unrouted: Unrouted[] = [];
  #bytes = 0;
  // By index.
  readonly #numbers: number[] = [];
  readonly #partitions: Partition[] = [];
  /** Only where more than the record is needed. */
  readonly #options = new Map<number, MessageFields>();
  /** The async context of each `send`, if there is a selector: it may be asked about the message later. */
  readonly #senders = new Map<number, ContextSnapshot>();
  #end!: () => void;
  #failure: MetaqError | undefined;

  constructor(context: Context, routerOf: (topic: string) => TopicRouter) {
    this.#context = context;
    this.#routerOf = routerOf;
    this.deadline = context.deadlines.next();
    this.ended = new Promise((resolve) => {
      this.#end = resolve;
    });
  }

  /** Of the first message that has no destination. */
  get awaitedTopic(): string | undefined {
    return this.#unrouted[0]?.topic;
  }

  get abortedSignal(): AbortSignal | undefined {
    for (const { signal } of this.#options.values()) if (signal?.aborted) return signal;
    return undefined;
  }

  accepts(topic: string, router: TopicRouter, draft: RecordDraft): boolean {
    if (this.hasLeft || this.#bytes + draft.bytes > FULL_BATCH_BYTES || this.#numbers.length === MAX_MESSAGES)
      return false;
    const routing = this.#routingOf(topic);
    return routing === undefined || (routing.router === router && routing.revision === router.revision);
  }

  /** If it throws, the message was not taken. */
  add(topic: string, draft: RecordDraft, options: MessageFields | undefined): Promise<StagedResult> {
    const part = this.#unrouted.length === 0 ? this.#partFor(topic, draft, options) : undefined;
    const number = this.#context.ledger.admitStaged(draft.bytes);
    const index = this.#numbers.push(number) - 1;
    this.#bytes += draft.bytes;
    if (options !== undefined && this.#needs(options)) this.#options.set(index, { ...options });
    if (typeof this.#context.settings.selector === 'function')
      this.#senders.set(index, new ContextSnapshot());
    this.#partitions.push(part?.destination.partition ?? '');
    if (part) part.add(draft, index, number);
    else {
      draft.detach();
      this.#unrouted.push({ index, topic, draft });
    }
    return new StagedSend(this, index);
  }

  /** What can leave now: the parts that it has, or else new ones, up to the first message that has no destination. */
  depart(): Part[] {
    this.hasLeft = true;
    const parts = this.#takeParts();
    if (parts.length > 0) return parts;
    let routed = 0;
    for (const { index, topic, draft } of this.#unrouted) {
      const route = (): Part | undefined => this.#partFor(topic, draft, this.#options.get(index));
      const sender = this.#senders.get(index);
      const part = sender ? sender.run(route) : route();
      if (!part) break;
      part.add(draft, index, this.#numbers[index] as number);
      this.#partitions[index] = part.destination.partition;
      routed++;
    }
    this.#unrouted.splice(0, routed);
    return this.#takeParts();
  }

  takeBack(parts: readonly Part[]): void {
    const again = parts.flatMap((part) =>
      part
        .drafts()
        .map((draft, place) => ({ index: part.indexes[place] as number, topic: part.topic, draft })),
    );
    this.#unrouted = again.sort((a, b) => a.index - b.index).concat(this.#unrouted);
  }

  end(failure?: MetaqError): void {
    this.#failure = failure;
    this.#end();
    this.#context.ledger.settleStaged(this.#numbers, this.#bytes, failure);
  }

  outcomeAt(index: number): Promise<StagedResult> {
    return this.ended.then(() => {
      const id = this.#options.get(index)?.id ?? this.#context.ids.of(this.#numbers[index] as number);
      if (this.#failure) throw failureOf(this.#failure, 'not-written', id);
      return { id, partition: this.#partitions[index] as Partition };
    });
  }

  #needs({ id, partition, signal }: MessageFields): boolean {
    return (id ?? partition ?? signal) !== undefined || typeof this.#context.settings.selector === 'function';
  }

  #partFor(topic: string, draft: RecordDraft, options: MessageFields | undefined): Part | undefined {
    let routing = this.#routingOf(topic);
    if (!routing) {
      const router = this.#routerOf(topic);
      routing = { topic, router, revision: router.revision, locate: router.locator(), parts: new Map() };
      this.#routings.set(topic, routing);
    }
    const destination = routing.locate(draft, options);
    let part = destination && routing.parts.get(destination);
    if (destination && !part) {
      part = new Part(this.#context, topic, destination);
      routing.parts.set(destination, part);
    }
    return part;
  }

  #routingOf(topic: string): Routing | undefined {
    if (this.#latest?.topic !== topic) this.#latest = this.#routings.get(topic);
    return this.#latest;
  }

  #takeParts(): Part[] {
    const parts = [...this.#routings.values()].flatMap((routing) => [...routing.parts.values()]);
    this.#routings.clear();
    this.#latest = undefined;
    return parts;
  }
}
