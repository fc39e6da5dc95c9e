import { KeyOwnershipHistory } from '@metaq/common/protocol';
import { KeyMoveDeliveryGate } from '../../packages/consumer/src/keys/key-order-gate.ts';
import type { ModelPartition } from './model-partition.ts';
import { type Message, type SharedState, StaleView } from './shared-state.ts';

/** The member that owns a partition. It knows the layout and the group's offsets only as it last heard them. */
interface Owner {
  offset: number;
  gate: KeyMoveDeliveryGate;
  view: StaleView;
  heard: Map<string, number>;
}

/** A group with a member for each partition, or a lone reader that goes by its own progress. */
export class ModelGroup {
  readonly name: string;
  /** In the order of their first delivery. */
  readonly delivered = new Set<Message>();
  /** What came before the group's start, or went to retention before it was read. */
  readonly excused = new Set<Message>();
  readonly #shared: SharedState;
  readonly #isAlone: boolean;
  readonly #committed = new Map<string, number>();
  readonly #owners = new Map<string, Owner>();

  constructor(shared: SharedState, name: string, isAlone = false) {
    this.#shared = shared;
    this.name = name;
    this.#isAlone = isAlone;
  }

  progressIn(partition: string): number {
    return (this.#isAlone ? this.#owners.get(partition)?.offset : this.#committed.get(partition)) ?? 0;
  }

  startAtEnd({ name, entries, highWatermark }: ModelPartition): void {
    this.#committed.set(name, highWatermark);
    for (const { messages = [] } of entries.slice(0, highWatermark))
      for (const each of messages) this.excused.add(each);
  }

  read(partition: ModelPartition): void {
    const owner = this.#ownerOf(partition.name);
    if (owner.offset >= partition.highWatermark) return;
    const { generation, messages = [] } = partition.entries[owner.offset];
    if (owner.offset < partition.startOffset) {
      this.#shared.note('gaps');
      for (const message of messages) this.excused.add(message);
    } else if (messages.length > 0) {
      const history = KeyOwnershipHistory.of(owner.view.node.keys);
      const obstacle = owner.gate.obstacle(history, generation, () => messages.map(({ slot }) => slot));
      if (obstacle) {
        const kind = obstacle === 'layout' ? 'generation' : obstacle.seal === undefined ? 'seal' : 'giver';
        this.#shared.note(`holds for a ${kind}`, `${this.name} ${partition.name}@${owner.offset}`);
        return;
      }
      for (const message of messages) this.delivered.add(message);
    }
    owner.offset++;
  }

  commit({ name }: ModelPartition): void {
    this.#committed.set(name, this.#ownerOf(name).offset);
  }

  hear({ name }: ModelPartition): void {
    const owner = this.#ownerOf(name);
    owner.view.catchUp();
    owner.heard = new Map(this.#committed);
  }

  loseOwner({ name }: ModelPartition): void {
    if (!this.#isAlone && this.#owners.delete(name))
      this.#shared.note('members lost', `${this.name} ${name}`);
  }

  #ownerOf(partition: string): Owner {
    if (!this.#owners.has(partition)) {
      const progressIn = (giver: string) =>
        this.#isAlone ? this.progressIn(giver) : (owner.heard.get(giver) ?? 0);
      const owner: Owner = {
        offset: this.#committed.get(partition) ?? 0,
        gate: new KeyMoveDeliveryGate(partition, (giver, offset) => progressIn(giver) >= offset),
        view: new StaleView(this.#shared),
        heard: new Map(),
      };
      this.#owners.set(partition, owner);
    }
    return this.#owners.get(partition);
  }
}
