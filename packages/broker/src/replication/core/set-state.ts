import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type { Holder, ReplicaName, ReplicaSettings, SetView, SetWrite, World } from './world.ts';

export const TICK_MS = 50;

export function minInSyncOf({ members }: ReplicaSetNode, { replicas, minInSync }: ReplicaSettings): number {
  // One that is still making its first copy does not count, or adding it could stop the set.
  const size = replicas ?? Object.values(members).filter((member) => member.hasJoined).length;
  return minInSync ?? (size >= 3 ? 2 : 1);
}

/** What one replica knows of its set: the set's node, its own write to it, and who has been heard from. */
export class SetState {
  readonly world: World;
  /** Counted in ticks, so that time spent frozen is nobody's silence. */
  nowMs = 0;
  view: SetView;
  holder: Holder;
  /** It may have landed, or may still, for as long as the node has the version that it names. */
  pending: SetWrite | undefined;
  readonly #onChange: () => void;
  readonly #heardMs = new Map<ReplicaName, number>();
  readonly #gone = new Set<ReplicaName>();
  #isWriting = false;
  #serial = 0;

  constructor(world: World, view: SetView, holder: Holder, onChange: () => void) {
    this.world = world;
    this.view = view;
    this.holder = holder;
    this.#onChange = onChange;
  }

  get set(): ReplicaSetNode {
    return this.view.set;
  }

  /** This replica's id, while the set lists it. */
  get replicaId(): number | undefined {
    const id = this.#idOf(this.world.settings.name);
    return id === undefined ? undefined : Number(id);
  }

  /** The other members, in sync or not. */
  get peers(): ReplicaName[] {
    const { name } = this.world.settings;
    return Object.values(this.set.members).flatMap(({ storageId }) =>
      storageId === name ? [] : [storageId],
    );
  }

  /** A name that no other message of this replica has, in this run or any other. */
  newId(): string {
    return `${this.world.settings.run}:${++this.#serial}`;
  }

  tick(): void {
    this.nowMs += TICK_MS;
    this.#send();
  }

  observe(view: SetView, holder: Holder): void {
    if (view.version < this.view.version) return;
    this.view = view;
    this.holder = holder;
    if (this.pending && view.version > this.pending.version) this.pending = undefined;
  }

  /** One at a time. It is repeated until the node's version has moved, whoever moved it. */
  write(set: ReplicaSetNode, takesNode: boolean): void {
    this.pending = { set, version: this.view.version, takesNode };
    this.#send();
  }

  hear(peer: ReplicaName): void {
    this.#heardMs.set(peer, this.nowMs);
    this.#gone.delete(peer);
  }

  /** When it was last heard from, if it ever was. */
  heardMs(peer: ReplicaName): number | undefined {
    return this.#heardMs.get(peer);
  }

  markGone(peer: ReplicaName): void {
    this.#gone.add(peer);
  }

  /** It has said that it is leaving, its port refuses connections, or its disk has been replaced. */
  isGone(peer: ReplicaName): boolean {
    return (
      this.#gone.has(peer) || !Object.values(this.set.members).some(({ storageId }) => storageId === peer)
    );
  }

  /** As people know it. */
  describe(peers: readonly ReplicaName[]): string {
    return peers
      .map((peer) => this.#idOf(peer))
      .map((id) => (id === undefined ? 'a replica whose disk has been replaced' : `replica ${id}`))
      .join(' and ');
  }

  #idOf(name: ReplicaName): string | undefined {
    return Object.entries(this.set.members).find(([, { storageId }]) => storageId === name)?.[0];
  }

  #send(): void {
    const write = this.pending;
    if (!write || this.#isWriting) return;
    this.#isWriting = true;
    this.world.writeSet(write, (result) => {
      this.#isWriting = false;
      if (result !== 'written') return;
      if (this.view.version === write.version) {
        this.observe({ set: write.set, version: write.version + 1 }, write.takesNode ? 'us' : this.holder);
      }
      this.#onChange();
      this.#send();
    });
  }
}
