import { KeyOwnershipHistory, MAX_AWAITED_BATCHES, SLOT_COUNT } from '@metaq/common/protocol';
import { KeyMoveOrderGuard } from '../../packages/producer/src/routing/key-move-order-guard.ts';
import type { Answer, Entry, ModelPartition } from './model-partition.ts';
import { type Message, type SharedState, StaleView } from './shared-state.ts';

interface Batch extends Entry {
  /** The attempt whose answer is awaited. */
  attempt?: object;
}

interface Queue {
  /** Those that have left come first, by rising sequence. */
  batches: Batch[];
  nextSequence: number;
  isRewinding: boolean;
  /** Requests and replies on their way. A request may outlive its connection. */
  requests: (() => void)[];
  replies: (() => void)[];
}

/** A producer that pipelines its batches, and routes them by the real rules. */
export class ModelProducer {
  readonly #shared: SharedState;
  readonly #id: number;
  readonly #view: StaleView;
  readonly #routes: KeyMoveOrderGuard;
  readonly #queues = new Map<string, Queue>();
  #partitions: ReturnType<KeyMoveOrderGuard['advance']>;
  #held: Message[] = [];

  constructor(shared: SharedState, id: number) {
    this.#shared = shared;
    this.#id = id;
    this.#view = new StaleView(shared);
    this.#routes = new KeyMoveOrderGuard(KeyOwnershipHistory.of(this.#view.node.keys));
  }

  send(): void {
    const { messages, random } = this.#shared;
    const message = { producerId: this.#id, number: messages.length, slot: random.int(0, SLOT_COUNT - 1) };
    messages.push(message);
    if (!this.#place(message)) this.#held.push(message);
  }

  hear(): void {
    this.#view.catchUp();
    this.#update();
  }

  depart(partition: ModelPartition): void {
    const queue = this.#queueOf(partition.name);
    queue.isRewinding &&= queue.batches.some(({ attempt }) => attempt);
    const batch = queue.batches.find(({ attempt }) => !attempt);
    if (!batch || queue.isRewinding) return;
    if ((batch.sequence ?? queue.nextSequence) - queue.batches[0].sequence >= MAX_AWAITED_BATCHES) return;
    const attempt = {};
    batch.attempt = attempt;
    batch.sequence ??= queue.nextSequence++;
    const entry = {
      ...batch,
      kind: 'data',
      extensions: {},
      producerId: this.#id,
      lowestAwaited: queue.batches[0].sequence,
    };
    const reply = (answer: Answer) =>
      queue.replies.push(() => batch.attempt === attempt && this.#answer(partition.name, batch, answer));
    queue.requests.push(() => partition.produce(entry, reply));
  }

  deliver(partition: ModelPartition, what: 'requests' | 'replies'): void {
    this.#queueOf(partition.name)[what].shift()?.();
  }

  loseConnection({ name }: ModelPartition): void {
    const queue = this.#queueOf(name);
    if (queue.replies.length > 0) this.#shared.note('replies lost', name);
    queue.requests.length = this.#shared.random.int(0, queue.requests.length);
    for (const batch of queue.batches) batch.attempt = undefined;
  }

  timeOut({ name }: ModelPartition): void {
    const batch = this.#queueOf(name).batches.shift();
    if (!batch) return;
    batch.attempt = undefined;
    for (const message of batch.messages) message.outcome = 'unknown';
    this.#shared.note('sends timed out', name);
    this.#update();
  }

  #answer(partition: string, batch: Batch, answer: Answer): void {
    const queue = this.#queueOf(partition);
    batch.attempt = undefined;
    if (answer !== 'stored') queue.isRewinding = true;
    if (answer !== 'stored' && answer !== 'KEYS_MOVED') return;
    queue.batches.splice(queue.batches.indexOf(batch), 1);
    if (answer === 'stored') for (const message of batch.messages) message.outcome = 'acknowledged';
    else {
      const isNews = !this.#routes.isClosed(partition);
      this.#shared.note(isNews ? 'refusals before the layout' : 'refusals after the layout', partition);
      this.#held.push(...batch.messages);
      this.#routes.noteRefusal(partition);
    }
    this.#update();
  }

  #update(): void {
    this.#routes.follow(KeyOwnershipHistory.of(this.#view.node.keys));
    for (const [partition, queue] of this.#queues) {
      if (!this.#routes.isClosed(partition)) continue;
      const unsent = queue.batches.filter(({ sequence }) => sequence === undefined);
      queue.batches.length -= unsent.length;
      this.#held.push(...unsent.flatMap(({ messages }) => messages));
    }
    const isSettled = (partition: string) => this.#queueOf(partition).batches.length === 0;
    this.#partitions = this.#routes.advance(isSettled) ?? this.#partitions;
    this.#held = this.#held.sort((a, b) => a.number - b.number).filter((message) => !this.#place(message));
  }

  #place(message: Message): boolean {
    const partition = this.#partitions?.at(message.slot);
    if (partition === undefined) return false;
    const { batches } = this.#queueOf(partition);
    const last = batches.at(-1);
    if (last && last.sequence === undefined && last.messages.length < 3) last.messages.push(message);
    else batches.push({ generation: this.#routes.generationFor(partition), messages: [message] });
    return true;
  }

  #queueOf(partition: string): Queue {
    if (!this.#queues.has(partition))
      this.#queues.set(partition, {
        batches: [],
        nextSequence: 0,
        isRewinding: false,
        requests: [],
        replies: [],
      });
    return this.#queues.get(partition);
  }
}
