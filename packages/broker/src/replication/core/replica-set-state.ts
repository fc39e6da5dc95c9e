import type { ReplicaSetNode } from '@metaq/common/zookeeper';
import type {
  LogOffset,
  NodeOwner,
  ReplicaEnvironment,
  ReplicaSettings,
  SetView,
  SetWrite,
  StorageId,
} from './environment.ts';

export const TICK_MS = 50;

export function minInSyncOf(
  { members }: ReplicaSetNode,
  { replicas, minInSync }: Pick<ReplicaSettings, 'replicas' | 'minInSync'>,
): number {
  // A replica that is still making its first copy does not count, or adding one could stop the set from committing.
  const size = replicas ?? Object.values(members).filter((member) => member.hasJoined).length;
  return minInSync ?? (size >= 3 ? 2 : 1);
}

/**
 * One replica's knowledge of its replica set, shared by the parts of the core. It owns the last view of the set's node
 * in ZooKeeper, the pending write to that node, the core's clock, and the times at which peers were last heard.
 */
export class ReplicaSetState {
  readonly env: ReplicaEnvironment;
  /** The core's clock. It counts ticks, so that a pause of this process does not make the peers look silent. */
  nowMs = 0;
  view: SetView;
  nodeOwner: NodeOwner;
  /** The write whose outcome is not known yet. It can still be applied while the node has the version that it names. */
  pending: SetWrite | undefined;
  readonly #onChange: () => void;
  readonly #heardMs = new Map<StorageId, number>();
  readonly #gone = new Set<StorageId>();
  #isWriting = false;
  #lastId = 0;

  constructor(env: ReplicaEnvironment, view: SetView, nodeOwner: NodeOwner, onChange: () => void) {
    this.env = env;
    this.view = view;
    this.nodeOwner = nodeOwner;
    this.#onChange = onChange;
  }

  get set(): ReplicaSetNode {
    return this.view.set;
  }

  /** This replica's id, or `undefined` if the set no longer lists it. */
  get replicaId(): number | undefined {
    const id = this.#idOf(this.env.settings.storageId);
    return id === undefined ? undefined : Number(id);
  }

  /** The other members of the set, whether or not they are in sync. */
  get peers(): StorageId[] {
    const members = Object.values(this.set.members).map(({ storageId }) => storageId);
    return members.filter((member) => member !== this.env.settings.storageId);
  }

  /** Returns an id that this replica has never used, also before a restart. */
  newId(): string {
    return `${this.env.settings.runId}:${++this.#lastId}`;
  }

  tick(): void {
    this.nowMs += TICK_MS;
    this.#send();
  }

  observe(view: SetView, nodeOwner: NodeOwner): void {
    if (view.version < this.view.version) return;
    this.view = view;
    this.nodeOwner = nodeOwner;
    if (this.pending && view.version > this.pending.version) this.pending = undefined;
  }

  /** Starts a write to the set's node, which is retried until the node's version changes. Only one may be pending. */
  write(set: ReplicaSetNode, takesNode: boolean): void {
    this.pending = { set, version: this.view.version, takesNode };
    this.#send();
  }

  markHeard(peer: StorageId): void {
    this.#heardMs.set(peer, this.nowMs);
    this.#gone.delete(peer);
  }

  /** Returns when the last message from the peer arrived, if one ever has. */
  heardMs(peer: StorageId): number | undefined {
    return this.#heardMs.get(peer);
  }

  markGone(peer: StorageId): void {
    this.#gone.add(peer);
  }

  /** Whether the peer has said that it is leaving, refuses connections, or has had its disk replaced. */
  isGone(peer: StorageId): boolean {
    return this.#gone.has(peer) || this.#idOf(peer) === undefined;
  }

  /** Looks up the logs that a message names by key, and skips those that this replica lacks. */
  resolve(offsets: readonly [key: string, offset: number][]): LogOffset[] {
    return offsets.flatMap(([key, offset]) => {
      const log = this.env.logs.get(key);
      return log ? [{ log, offset }] : [];
    });
  }

  /** Names the peers for a log message, as in "replica 1 and replica 2". */
  describe(peers: readonly StorageId[]): string {
    return peers
      .map((peer) => this.#idOf(peer))
      .map((id) => (id === undefined ? 'a replica whose disk has been replaced' : `replica ${id}`))
      .join(' and ');
  }

  #idOf(peer: StorageId): string | undefined {
    const { members } = this.set;
    return Object.keys(members).find((id) => members[id]?.storageId === peer);
  }

  #send(): void {
    const write = this.pending;
    if (!write || this.#isWriting) return;
    this.#isWriting = true;
    this.env.writeSet(write, (result) => {
      this.#isWriting = false;
      if (result !== 'written') return;
      if (this.view.version === write.version) {
        this.observe({ set: write.set, version: write.version + 1 }, write.takesNode ? 'us' : this.nodeOwner);
      }
      this.#onChange();
      this.#send();
    });
  }
}
