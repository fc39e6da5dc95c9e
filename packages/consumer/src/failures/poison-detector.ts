import { clearTimeout, type Mutex, setTimeout } from '@metaq/common/async';
import { type Logger, messageOf } from '@metaq/common/protocol';
import { type AttemptsNode, codecs, readNode } from '@metaq/common/zookeeper';
import type { DeliveryTask } from '../partition/delivery-task.ts';
import type { PartitionReader } from '../partition/reader.ts';
import type { AttemptWrapper } from '../partition/runner-extensions.ts';
import type { DeliveryAttemptCountWriter } from './attempts-writer.ts';

/** After one crash, the position is recorded every so many messages. After two, that many go one at a time. */
const CHECKPOINT_MESSAGES = 1000;
/** An owner that lives this long has committed again, so its crash would not be one at the same offset. */
const CHECKPOINTING_MS = 3000;

export interface PoisonMessageDetectorOptions {
  writer: DeliveryAttemptCountWriter;
  /** The path of the partition's attempts node. */
  path: string;
  logger: Logger;
  /** A consumer tries only one suspect message at a time, or a crash could be blamed on the wrong one. */
  suspectLock: Mutex;
  /** Commits the consumer's finished work. */
  commit(): Promise<void>;
  /** Whether it is known that no dead letter is waiting to be redriven. */
  isRedriveIdle(): boolean;
}

/**
 * Finds a message that crashes the process, so that it can become a dead letter. It owns a partition's attempts node.
 *
 * Before its first handler, an owner records the offset that it starts from, and it removes the record when it leaves
 * in good order. So a record at the committed offset means that an owner crashed there. The next owner commits and
 * records its position at intervals, and the one after that records each attempt before it makes it.
 *
 * The records only decide how carefully messages are tried, so one that cannot be read or written stops nothing.
 */
export class PoisonMessageDetector implements AttemptWrapper {
  readonly #reader: PartitionReader;
  readonly #options: PoisonMessageDetectorOptions;
  readonly #startOffset: number;
  #isLoaded = false;
  #isCheckpointing = false;
  /** The messages below this offset are suspects, which are tried one at a time. */
  #suspectsEnd = 0;
  /** The messages below this offset may start with no further record. */
  #recordedEnd = 0;
  /** The attempts that former owners had made at the starting offset. */
  #inherited: AttemptsNode | undefined;
  #hasNode = false;
  #hasRecorded = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(reader: PartitionReader, options: PoisonMessageDetectorOptions) {
    this.#reader = reader;
    this.#options = options;
    this.#startOffset = reader.progress.finishedOffset;
    void this.#load()
      .catch(this.#report)
      .then(() => {
        this.#isLoaded = true;
        reader.wake();
      });
  }

  get isPassive(): boolean {
    return this.#recordedEnd === Number.POSITIVE_INFINITY;
  }

  get allowsReadAhead(): boolean {
    return this.#reader.progress.readOffset < this.#recordedEnd;
  }

  limit(isRedriven: boolean): number | undefined {
    const { readOffset } = this.#reader.progress;
    // An attempt at one of the partition's own messages would overwrite the count of a redriven message's attempts.
    const mustWaitForRedrive = this.#inherited?.redriven !== undefined && !this.#options.isRedriveIdle();
    if (!this.#isLoaded || (mustWaitForRedrive && !isRedriven)) return 0;
    // A message with inherited attempts must not share them with its neighbours in a batch.
    return readOffset < this.#suspectsEnd || readOffset === this.#inherited?.offset ? 1 : undefined;
  }

  around(task: DeliveryTask, attempt: () => Promise<void>): Promise<void> {
    const { offset } = this.#positionOf(task);
    this.#inheritAttempts(task);
    if (task.call.uncountedFailure) return Promise.resolve();
    if (offset < this.#recordedEnd) return attempt();
    return offset < this.#suspectsEnd ? this.#trySuspect(task, attempt) : this.#recordPosition(offset);
  }

  onSeek(): void {
    this.#becomePassive();
  }

  /** The session sends this write before the partition's release, so nothing needs to wait for it. */
  close(oldest: DeliveryTask | undefined): void {
    const { writer, path } = this.#options;
    clearTimeout(this.#timer);
    // Losing a partition counts as a crash, because a handler that blocks the event loop for good ends that way.
    if (!this.#hasRecorded || this.#reader.signal.aborted) return;
    const attempts = oldest && !oldest.isRedriven ? oldest.call.failedAttempts : 0;
    if (oldest && attempts > 0)
      void this.#record({ offset: oldest.offset, attempts, pace: 'left' }, 'writeNow');
    else writer.session.remove(path).catch(this.#report);
  }

  async #load(): Promise<void> {
    // A partition's first owner has nothing to inherit.
    if (this.#reader.claim.epoch === 0) return;
    const node = (await readNode(this.#options.writer.session, this.#options.path, codecs.attempts))?.value;
    const offset = this.#startOffset;
    this.#hasNode = node !== undefined;
    if (!node || this.isPassive) return;
    if (node.pace === 'single' && offset >= node.offset) this.#suspectsEnd = node.until ?? 0;
    if (node.offset !== offset) return;
    if (node.pace === 'free') this.#isCheckpointing = true;
    if (node.pace === 'stretch') this.#suspectsEnd = offset + CHECKPOINT_MESSAGES;
    if (node.attempts) this.#inherited = node;
  }

  /** A redriven message lies behind the partition's reader, so it is recorded at the offset where that stands. */
  #positionOf({ isRedriven, offset }: DeliveryTask): Pick<AttemptsNode, 'offset' | 'redriven'> {
    return isRedriven ? { offset: this.#reader.progress.finishedOffset, redriven: offset } : { offset };
  }

  #inheritAttempts(task: DeliveryTask): void {
    const { offset, redriven, attempts = 0, isRunning } = this.#inherited ?? {};
    const position = this.#positionOf(task);
    if (offset !== position.offset || redriven !== position.redriven) return;
    this.#inherited = undefined;
    task.call.failedAttempts = isRunning ? attempts - 1 : attempts;
    if (isRunning)
      task.call.uncountedFailure = {
        error: new Error('The process ended while its handler had this message.'),
        isCrash: true,
      };
  }

  /** Records that handlers are about to start from `offset`. */
  async #recordPosition(offset: number): Promise<void> {
    if (!this.#isCheckpointing) {
      await this.#record({ offset: this.#hasRecorded ? offset : this.#startOffset, pace: 'free' });
      return this.#becomePassive();
    }
    await this.#commit();
    await this.#record({ offset: this.#reader.progress.finishedOffset, pace: 'stretch' });
    this.#recordedEnd = Math.max(this.#recordedEnd, offset + CHECKPOINT_MESSAGES);
    this.#timer ??= setTimeout(() => {
      this.#becomePassive();
      this.#reader.wake();
    }, CHECKPOINTING_MS).unref();
  }

  /** Records an attempt, and makes it while no other suspect runs. What it finishes is committed before the next. */
  #trySuspect(task: DeliveryTask, attempt: () => Promise<void>): Promise<void> {
    return this.#options.suspectLock.run(async () => {
      const attempts = task.call.failedAttempts + 1;
      const node = { ...this.#positionOf(task), attempts, pace: 'single', until: this.#suspectsEnd } as const;
      await this.#commit();
      await this.#record({ ...node, isRunning: true });
      await attempt();
      await this.#record(node);
      await this.#commit();
    });
  }

  #becomePassive(): void {
    this.#recordedEnd = Number.POSITIVE_INFINITY;
    this.#suspectsEnd = 0;
  }

  async #record(node: AttemptsNode, send: 'write' | 'writeNow' = 'write'): Promise<void> {
    const { writer, path } = this.#options;
    this.#hasRecorded = true;
    try {
      await writer[send]({ path, data: codecs.attempts.encode(node), hasNode: this.#hasNode });
      this.#hasNode = true;
    } catch (error) {
      this.#hasNode = false;
      this.#report(error);
    }
  }

  #commit(): Promise<void> {
    return this.#options.commit().catch(this.#report);
  }

  readonly #report = (error: unknown): void => {
    const { logger, path } = this.#options;
    logger.debug({ path }, `The partition's attempts could not be tracked. ${messageOf(error)}`);
  };
}
