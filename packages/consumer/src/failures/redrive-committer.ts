import { Mutex } from '@metaq/common/async';
import type { TransactionOutcome } from '@metaq/common/client';
import { type Logger, messageOf } from '@metaq/common/protocol';
import {
  codecs,
  fencedWrite,
  type Operation,
  paths,
  type RedriveRange,
  redriveKeyOf,
  retryRequest,
  untilSessionEnds,
  updateNode,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import { notOwned } from '../group/offset-committer.ts';
import type { Claim, ProgressNode } from '../partition/claim.ts';
import { OffsetSet } from '../partition/offset-set.ts';
import { MAX_COMMITTED_RANGES, type PartitionProgress } from '../partition/progress.ts';
import { RetryingTask } from '../retrying-task.ts';

export interface RedriveProgressCommitterOptions {
  group: string;
  session: ZooKeeperSession;
  logger: Logger;
  /** The node has been loaded, or a transaction has ended its write. */
  onChange(): void;
}

/**
 * Stores which of a partition's dead letters have been redriven, and makes every write of the node that says so.
 *
 * As with an offset, the node's version is the fence: an owner loads the node by rewriting it, and each write names
 * the version that it expects. A transaction that acknowledges redriven messages writes in the owner's place.
 */
export class RedriveProgressCommitter {
  readonly #claim: Claim;
  readonly #options: RedriveProgressCommitterOptions;
  readonly #path: string;
  readonly #sync: RetryingTask;
  readonly #transactionLock = new Mutex();
  /** The finished offsets of each dead-letter partition, by `redriveKeyOf`. This is absent until the node is loaded. */
  #finished: Map<string, OffsetSet> | undefined;
  /** What the node holds once the writes that were sent have been applied. */
  #sent = { data: '', version: 0 };
  /** How many transactions hold or await the lock. Nothing else is written meanwhile. */
  #transactions = 0;
  #mayWrite = true;

  constructor(claim: Claim, options: RedriveProgressCommitterOptions) {
    this.#claim = claim;
    this.#options = options;
    this.#path = paths.redriven(options.group, claim.topic, claim.partition);
    this.#sync = new RetryingTask(() => (this.isLoaded ? this.#save() : this.#load()), options.logger);
  }

  get isLoaded(): boolean {
    return this.#finished !== undefined;
  }

  /** Whether a transaction may be about to change the node. */
  get isInDoubt(): boolean {
    return this.#transactions > 0;
  }

  get problem(): string | undefined {
    return this.#sync.problems()[0]?.reason;
  }

  load(): void {
    void this.#sync.run();
  }

  finishedIn(range: RedriveRange): OffsetSet {
    return this.#union(range, new OffsetSet(range.start));
  }

  add(range: RedriveRange, offsets: OffsetSet): void {
    this.#finished?.set(redriveKeyOf(range), this.#union(range, offsets));
    void this.#sync.run();
  }

  /** Returns the part of the node that stores one range's progress, for transactions to write. */
  nodeOf(range: RedriveRange, progress: PartitionProgress): ProgressNode {
    let offered = '';
    return {
      lock: () => this.#lock(),
      operationsFor: async ({ offsets }) => {
        if (!this.#mayWrite) throw notOwned(this.#claim);
        offered = encode(new Map(this.#finished).set(redriveKeyOf(range), this.#union(range, offsets)));
        return [this.#operationFor(offered)];
      },
      onWritten: (commit) => {
        this.#noteSent(offered);
        this.add(range, commit.offsets);
        progress.onCommitted(commit);
      },
      resolve: () => this.#resolve(offered),
      lose: () => this.#lose(),
    };
  }

  /** The session sends the last progress before the partition's release, so the next owner finds it. */
  close(): void {
    this.#sync.stop();
    this.#save().catch((error) => {
      const text = `Some dead letters may be delivered once more. ${messageOf(error)}`;
      this.#options.logger.warn({ path: this.#path }, text);
    });
    this.#mayWrite = false;
  }

  #union(range: RedriveRange, offsets: OffsetSet): OffsetSet {
    const union = this.#finished?.get(redriveKeyOf(range))?.copy() ?? new OffsetSet(0);
    union.addAll(offsets);
    return union.copy(MAX_COMMITTED_RANGES);
  }

  async #lock(): Promise<() => void> {
    this.#transactions++;
    // This run writes nothing. It only ends after any save that was under way.
    const [unlock] = await Promise.all([this.#transactionLock.acquire(), this.#sync.run()]);
    return () => {
      unlock();
      this.#transactions--;
      void this.#sync.run();
      this.#options.onChange();
    };
  }

  /** Races the transaction's write with one that changes nothing. Both expect one version, so only one is applied. */
  async #resolve(offered: string): Promise<TransactionOutcome> {
    const { data } = this.#sent;
    const applied = await this.#write(data);
    // If the transaction offered the same data, the node cannot show whose write was applied.
    if (offered === data) return 'unknown';
    if (applied === offered) return 'committed';
    if (applied !== data) return 'unknown';
    this.#noteSent(data);
    return 'aborted';
  }

  async #load(): Promise<void> {
    const loaded = await updateNode(this.#options.session, this.#path, codecs.redriven, (node) => node ?? {});
    this.#finished = decode(loaded?.value ?? {});
    this.#sent = { data: encode(this.#finished), version: loaded?.version ?? 0 };
    this.#options.onChange();
  }

  async #save(): Promise<void> {
    if (!this.#finished || this.#transactions > 0 || !this.#mayWrite) return;
    const data = encode(this.#finished);
    if (data === this.#sent.data) return;
    const writing = this.#write(data);
    this.#noteSent(data);
    if ((await writing) !== data) this.#lose();
  }

  /** Resolves to the data that took the node's next version, or to nothing if another owner has written. */
  async #write(data: string): Promise<string | undefined> {
    const { session } = this.#options;
    const { version } = this.#sent;
    const conflict = await fencedWrite(session, [this.#operationFor(data)], untilSessionEnds(session));
    if (!conflict) return data;
    const node = await retryRequest(untilSessionEnds(session), () => session.read(this.#path));
    if (node?.version !== version + 1) return undefined;
    // A new owner rewrites the node unchanged. So the same data is this write's only if its reply was lost.
    return node.data === data && !conflict.isInDoubt ? undefined : node.data;
  }

  #operationFor(data: string): Operation {
    return { type: 'write', path: this.#path, data, version: this.#sent.version };
  }

  #noteSent(data: string): void {
    this.#sent = { data, version: this.#sent.version + 1 };
  }

  #lose(): void {
    if (!this.#mayWrite) return;
    this.#mayWrite = false;
    this.#claim.node?.lose();
  }
}

function encode(finished: ReadonlyMap<string, OffsetSet>): string {
  const node: Record<string, number> = {};
  for (const [key, { offset, bounds }] of finished) {
    node[key] = offset;
    for (let index = 0; index < bounds.length; index += 2)
      node[`${key}@${bounds[index]}`] = bounds[index + 1] as number;
  }
  return codecs.redriven.encode(node);
}

function decode(node: Record<string, number>): Map<string, OffsetSet> {
  const finished = new Map<string, OffsetSet>();
  for (const [name, end] of Object.entries(node)) {
    const [key = name, start = 0] = name.split('@');
    const offsets = finished.get(key) ?? new OffsetSet(0);
    offsets.add(Number(start), end);
    finished.set(key, offsets);
  }
  return finished;
}
