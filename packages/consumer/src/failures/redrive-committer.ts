import type { TransactionOutcome } from '@metaq/common/client';
import { type Logger, messageOf } from '@metaq/common/protocol';
import { codecs, type Operation, type RedrivenNode, type Session, updateNode } from '@metaq/common/zookeeper';
import { settle, untilAnswered } from '../group/requests.ts';
import type { OffsetNode } from '../partition/transaction-commits.ts';
import { Loop } from '../retrying-task.ts';

export interface ProgressHost {
  logger: Logger;
  /** It has been loaded, or a transaction's turn has ended. */
  onChange(): void;
  /** Gives up the partition. */
  lose(): void;
}

/**
 * How far a partition's redrive has come in each run of letters, and every write of the node that says so.
 *
 * As with an offset, the node's version is the fence: an owner loads the node by rewriting it, and each write names
 * the version that it expects. A transaction that acknowledges letters writes in the owner's place.
 */
export class RedriveProgress {
  readonly #session: Session;
  readonly #path: string;
  readonly #host: ProgressHost;
  readonly #sync: Loop;
  #node: RedrivenNode | undefined;
  /** What the node holds once the writes that were sent have landed. */
  #sent = { data: '', version: 0 };
  /** Transactions that have, or wait for, their turn to write. Nothing else is written meanwhile. */
  #turns = 0;
  #lastTurn: Promise<unknown> = Promise.resolve();
  #mayWrite = true;

  constructor(session: Session, path: string, host: ProgressHost) {
    this.#session = session;
    this.#path = path;
    this.#host = host;
    this.#sync = new Loop(() => (this.#node ? this.#save() : this.#load()), host.logger);
  }

  get isLoaded(): boolean {
    return this.#node !== undefined;
  }

  /** Whether a transaction may be about to move it. */
  get isInDoubt(): boolean {
    return this.#turns > 0;
  }

  get problem(): string | undefined {
    return this.#sync.problems()[0]?.reason;
  }

  load(): void {
    void this.#sync.wake();
  }

  of(runKey: string): number {
    return this.#node?.[runKey] ?? 0;
  }

  advance(runKey: string, offset: number): void {
    if (offset <= this.of(runKey)) return;
    this.#node = { ...this.#node, [runKey]: offset };
    void this.#sync.wake();
  }

  /** One run's place in the node, for transactions. */
  nodeOf(runKey: string): OffsetNode {
    let offered = '';
    return {
      enqueue: (until) => this.#takeTurn(until),
      writeOf: (offset) => {
        offered = codecs.redriven.encode({ ...this.#node, [runKey]: offset });
        return this.#mayWrite ? this.#writeOf(offered) : undefined;
      },
      onWritten: (offset) => {
        this.#noteSent(offered);
        this.advance(runKey, offset);
      },
      resolve: () => this.#resolve(offered).catch(() => 'unknown'),
      lose: () => this.#lose(),
    };
  }

  /** The session sends the last progress before the partition's release, so the next owner finds it. */
  close(): void {
    this.#sync.stop();
    this.#save().catch((error) =>
      this.#host.logger.warn(
        { path: this.#path },
        `Some dead letters may come once more. ${messageOf(error)}`,
      ),
    );
    this.#mayWrite = false;
  }

  #takeTurn(until: Promise<unknown>): Promise<unknown> {
    this.#turns++;
    // The loop's pass writes nothing now. It ends after any save that was on its way.
    const turn = Promise.all([this.#lastTurn, this.#sync.wake()]);
    this.#lastTurn = Promise.all([turn, until]).then(() => {
      this.#turns--;
      void this.#sync.wake();
      this.#host.onChange();
    });
    return turn;
  }

  /** Of the transaction's write and one that changes nothing, only one can land. */
  async #resolve(offered: string): Promise<TransactionOutcome> {
    const { data } = this.#sent;
    const landed = await this.#write(data);
    if (landed === offered) return 'committed';
    if (landed !== data) return 'unknown';
    this.#noteSent(data);
    return 'aborted';
  }

  async #load(): Promise<void> {
    const loaded = await updateNode(this.#session, this.#path, codecs.redriven, (node) => node ?? {});
    const { value = {}, version = 0 } = loaded ?? {};
    this.#node = value;
    this.#sent = { data: codecs.redriven.encode(value), version };
    this.#host.onChange();
  }

  async #save(): Promise<void> {
    const data = this.#node && codecs.redriven.encode(this.#node);
    if (data === undefined || data === this.#sent.data || this.#turns > 0 || !this.#mayWrite) return;
    const landing = this.#write(data);
    this.#noteSent(data);
    if ((await landing) !== data) this.#lose();
  }

  /** Resolves to the data that took the next version, unless another owner has written. */
  async #write(data: string): Promise<string | undefined> {
    const session = this.#session;
    const { version } = this.#sent;
    const conflict = await settle(session, [this.#writeOf(data)]);
    if (!conflict) return data;
    const node = await untilAnswered(session, () => session.read(this.#path));
    if (node?.version !== version + 1) return undefined;
    // A new owner rewrites the node unchanged. So the same data is this write's only if its reply was lost.
    return node.data === data && !conflict.isInDoubt ? undefined : node.data;
  }

  #writeOf(data: string): Operation {
    return { type: 'write', path: this.#path, data, version: this.#sent.version };
  }

  #noteSent(data: string): void {
    this.#sent = { data, version: this.#sent.version + 1 };
  }

  #lose(): void {
    if (!this.#mayWrite) return;
    this.#mayWrite = false;
    this.#host.lose();
  }
}
