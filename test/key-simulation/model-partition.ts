import { KeyOwnershipHistory } from '@metaq/common/protocol';
import { withSeals } from '../../packages/broker/src/cluster/keys/layout-changes.ts';
import { nextSealStep } from '../../packages/broker/src/cluster/keys/sealing.ts';
import { ProducerStateTable } from '../../packages/broker/src/log/producer-state-table.ts';
import { KeyMoveSeals } from '../../packages/broker/src/log/seals.ts';
import { type Message, type SharedState, StaleView } from './shared-state.ts';

/** A batch, which here always takes up one offset. A seal has no messages. */
export interface Entry {
  generation: number;
  messages?: Message[];
  producerId?: number;
  sequence?: number;
  lowestAwaited?: number;
}

export type Answer = 'stored' | 'KEYS_MOVED' | 'OUT_OF_SEQUENCE' | 'unknown';

/** One partition of a replica set, as whichever replica leads it sees it. */
export class ModelPartition {
  readonly name: string;
  readonly entries: Entry[] = [];
  seals = new KeyMoveSeals();
  highWatermark = 0;
  startOffset = 0;
  readonly #shared: SharedState;
  #view: StaleView;
  #producers = new ProducerStateTable([]);
  #waiters: { offset: number; answer: Answer; reply(answer: Answer): void }[] = [];
  /** The uncommitted tail of a former leader, which may lead again while nothing more is committed. */
  #formerTail: Entry[] | undefined;
  /** Writes to the registry that are on their way, perhaps from a leader that is gone. */
  readonly #writes: (() => void)[] = [];

  constructor(shared: SharedState, name: string) {
    this.#shared = shared;
    this.name = name;
    this.#view = new StaleView(shared);
  }

  get isUp(): boolean {
    return this.#shared.live.has(this.name.split('-')[0]);
  }

  produce(entry: Entry, reply: (answer: Answer) => void): void {
    const original = this.#producers.originalOf(entry);
    const seal = this.seals.against(entry.generation);
    if (original !== undefined) {
      if (seal) this.#shared.note('duplicates answered after a seal');
      this.#waiters.push({ offset: original, answer: 'stored', reply });
    } else if (seal) this.#waiters.push({ offset: seal[1], answer: 'KEYS_MOVED', reply });
    else {
      try {
        this.#producers.checkSequence(entry);
      } catch (error) {
        if (error.code !== 'OUT_OF_SEQUENCE') throw error;
        reply('OUT_OF_SEQUENCE');
        return;
      }
      this.#waiters.push({ offset: this.#append(entry), answer: 'stored', reply });
    }
    this.#answer();
  }

  commit(): void {
    const end = this.#shared.random.int(this.highWatermark, this.entries.length);
    if (end > this.highWatermark) this.#formerTail = undefined;
    this.highWatermark = end;
    this.#answer();
  }

  seal(): void {
    this.#view.catchUp();
    const history = KeyOwnershipHistory.of(this.#view.node.keys);
    const step = nextSealStep(history, this.name, this);
    if (step?.action === 'append') this.#append({ generation: step.generation });
    if (step?.action !== 'publish' || this.#writes.length > 1) return;
    const offsets = new Map([[this.name, step.offset]]);
    this.#writes.push(() => {
      if (this.#shared.changeKeys(({ keys }) => withSeals(keys, history.latest.generation, offsets)))
        this.#shared.note('seals published', `${this.name}@${step.offset}`);
    });
  }

  landWrite(): void {
    this.#writes.shift()?.();
  }

  changeLeader(): void {
    const { random } = this.#shared;
    for (const { reply } of this.#waiters.splice(0)) reply('unknown');
    const tail = this.entries.splice(this.highWatermark);
    const isReturn = this.#formerTail !== undefined && random.chance(0.7);
    const kept = isReturn ? this.#formerTail : tail.slice(0, random.int(0, tail.length));
    this.#formerTail = tail;
    if (tail.some((entry) => !entry.messages && !kept.includes(entry))) this.#shared.note('seals cut off');
    this.#shared.note(isReturn ? 'former leaders back' : 'changes of leader', this.name);

    this.seals.truncate(this.highWatermark);
    this.seals = new KeyMoveSeals(this.seals.snapshot());
    this.#producers.truncate(this.highWatermark);
    this.#producers = new ProducerStateTable(this.#producers.snapshot(0));
    for (const entry of kept) this.#append(entry);
  }

  expire(): void {
    this.startOffset = this.#shared.random.int(this.startOffset, this.highWatermark);
  }

  #append(entry: Entry): number {
    const baseOffset = this.entries.push(entry) - 1;
    if (entry.messages) this.#producers.record({ ...entry, baseOffset, appendTimeMs: 0 });
    else this.seals.record(entry.generation, baseOffset);
    return baseOffset;
  }

  #answer(): void {
    const isDue = ({ offset }) => offset < this.highWatermark;
    const due = this.#waiters.filter(isDue);
    this.#waiters = this.#waiters.filter((waiter) => !isDue(waiter));
    for (const { answer, reply } of due) reply(answer);
  }
}
