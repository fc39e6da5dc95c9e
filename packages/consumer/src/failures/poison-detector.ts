import { clearTimeout, setTimeout } from '@metaq/common/async';
import { type Logger, messageOf } from '@metaq/common/protocol';
import { type AttemptsNode, codecs, readNode } from '@metaq/common/zookeeper';
import type { Claim } from '../group/ownership.ts';
import type { Errand } from '../partition/delivery-task.ts';
import type { NoteWriter } from './attempts-writer.ts';

/** After one death, progress is recorded every so many messages. After two, that many go one at a time. */
export const STRETCH_MESSAGES = 1000;
/** An owner that lives this long has committed again, so its death would not be one at the same offset. */
const WATCH_MS = 3000;

export interface CrashWatchHost {
  logger: Logger;
  /** Commits the consumer's finished work. */
  commit(): Promise<void>;
  /** Resolves when no other partition of this consumer is trying a suspect, to what lets the next one go. */
  takeStand(): Promise<() => void>;
}

/**
 * Finds a message that ends the process. Before its first handler, an owner notes the offset that it starts from,
 * and it removes the note when it leaves in good order. So a note at the committed offset means that an owner died
 * there. The next commits and notes its way stretch by stretch, and the one after that message by message.
 *
 * The notes only steer how carefully messages are tried, so one that cannot be read or written stops nothing.
 */
export class CrashWatch {
  readonly loaded: Promise<void>;
  readonly #writer: NoteWriter;
  readonly #path: string;
  readonly #host: CrashWatchHost;
  readonly #startOffset: number;
  #pace: AttemptsNode['pace'] = 'free';
  #singleUntil = 0;
  /** Messages below it may start with no further note. */
  #coveredUntil = 0;
  /** What former owners had tried at the starting offset. */
  #inherited: AttemptsNode | undefined;
  #hasNode = false;
  #hasNoted = false;
  #watchTimer: NodeJS.Timeout | undefined;

  constructor(writer: NoteWriter, path: string, { epoch, finishedOffset }: Claim, host: CrashWatchHost) {
    this.#writer = writer;
    this.#path = path;
    this.#startOffset = finishedOffset;
    this.#host = host;
    // A partition's first owner has nothing to inherit.
    this.loaded = epoch === 0 ? Promise.resolve() : this.#load().catch((error) => this.#report(error));
  }

  get isCalm(): boolean {
    return this.#coveredUntil === Number.POSITIVE_INFINITY;
  }

  get suspectsLetter(): boolean {
    return this.#inherited?.redriven !== undefined;
  }

  /** Whether the message at `offset` is a suspect, or has attempts that its neighbours in a batch must not share. */
  singlesOut(offset: number): boolean {
    return this.isSuspect(offset) || this.#inherited?.offset === offset;
  }

  /** Gives a new errand the attempts that it has had under former owners. */
  bequeath(errand: Errand): void {
    const { offset, redriven, attempts = 0, isRunning } = this.#inherited ?? {};
    if (offset !== errand.floor || redriven !== redrivenOffsetOf(errand)) return;
    this.#inherited = undefined;
    errand.part.failures = isRunning ? attempts - 1 : attempts;
    if (isRunning)
      errand.part.unjudged = { error: new Error('The process ended while its handler had this message.') };
  }

  covers(offset: number): boolean {
    return offset < this.#coveredUntil;
  }

  isSuspect(offset: number): boolean {
    return offset < this.#singleUntil;
  }

  /** Notes that handlers start from `offset`, below which all is finished. `onCalm` follows a watch that ends. */
  async cover(offset: number, onCalm: () => void): Promise<void> {
    if (this.#pace !== 'stretch') {
      await this.#note({ offset: this.#hasNoted ? offset : this.#startOffset, pace: 'free' });
      return this.calmDown();
    }
    await this.#commit();
    await this.#note({ offset, pace: 'stretch' });
    this.#coveredUntil = Math.max(this.#coveredUntil, offset + STRETCH_MESSAGES);
    this.#watchTimer ??= setTimeout(() => {
      this.calmDown();
      onCalm();
    }, WATCH_MS).unref();
  }

  /** Records an attempt, and makes it while no other suspect runs. What it finishes is committed before the next. */
  async trySuspect(errand: Errand, attempt: () => Promise<void>): Promise<void> {
    const leaveStand = await this.#host.takeStand();
    const note = { ...attemptsOf(errand, 1), pace: 'single', until: this.#singleUntil } as const;
    try {
      await this.#commit();
      await this.#note({ ...note, isRunning: true });
      await attempt();
      await this.#note(note);
      await this.#commit();
    } finally {
      leaveStand();
    }
  }

  calmDown(): void {
    this.#coveredUntil = Number.POSITIVE_INFINITY;
    this.#singleUntil = 0;
  }

  /** The owner leaves in good order. The session sends this before the release, so nothing need wait for it. */
  close(oldest: Errand | undefined): void {
    clearTimeout(this.#watchTimer);
    if (!this.#hasNoted) return;
    if (oldest?.failures && !oldest.redriven)
      void this.#note({ ...attemptsOf(oldest, 0), pace: 'left' }, 'writeNow');
    else this.#writer.session.remove(this.#path).catch((error) => this.#report(error));
  }

  async #load(): Promise<void> {
    const node = (await readNode(this.#writer.session, this.#path, codecs.attempts))?.value;
    const offset = this.#startOffset;
    this.#hasNode = node !== undefined;
    if (!node || this.isCalm) return;
    if (node.pace === 'single' && offset >= node.offset) this.#singleUntil = node.until ?? 0;
    if (node.offset !== offset) return;
    if (node.pace === 'free') this.#pace = 'stretch';
    if (node.pace === 'stretch') this.#singleUntil = offset + STRETCH_MESSAGES;
    if (node.attempts) this.#inherited = node;
  }

  async #note(node: AttemptsNode, send: 'write' | 'writeNow' = 'write'): Promise<void> {
    this.#hasNoted = true;
    try {
      await this.#writer[send]({
        path: this.#path,
        data: codecs.attempts.encode(node),
        hasNode: this.#hasNode,
      });
      this.#hasNode = true;
    } catch (error) {
      this.#hasNode = false;
      this.#report(error);
    }
  }

  #commit(): Promise<void> {
    return this.#host.commit().catch((error) => this.#report(error));
  }

  #report(error: unknown): void {
    this.#host.logger.debug({ path: this.#path }, `Attempts could not be tracked. ${messageOf(error)}`);
  }
}

function attemptsOf(errand: Errand, underWay: number): Omit<AttemptsNode, 'pace'> {
  return { offset: errand.floor, attempts: errand.failures + underWay, redriven: redrivenOffsetOf(errand) };
}

function redrivenOffsetOf({ redriven, offset }: Errand): number | undefined {
  return redriven && offset;
}
