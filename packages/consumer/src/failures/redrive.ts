import type { Logger } from '@metaq/common/protocol';
import { type RedriveRange, redriveKeyOf, type Session } from '@metaq/common/zookeeper';
import { type PassHost, RedrivePass } from '../dead-letters/redrive-pass.ts';
import type { Errand } from '../partition/delivery-task.ts';
import { RedriveProgress } from './redrive-committer.ts';

export interface RedriveHost extends Pick<PassHost, 'group' | 'reader' | 'events'> {
  logger: Logger;
}

/**
 * Reads a partition's dead letters back for its owner, as far as `metaq groups redrive` has asked. Nothing is
 * copied, so no other group sees them, and they take their turn with the partition's own keys.
 */
export class Redrive {
  /** Called when `take` may have something, or `isDue` may have changed. */
  onChange: () => void = () => {};
  readonly #progress: RedriveProgress;
  readonly #passHost: PassHost;
  #runs: readonly RedriveRange[] | undefined;
  #pass: RedrivePass | undefined;

  /** `path` is that of the partition's progress. */
  constructor(session: Session, path: string, { logger, ...host }: RedriveHost) {
    const onChange = (): void => this.onChange();
    const lose = (): void => host.reader.acknowledgements?.lose();
    this.#progress = new RedriveProgress(session, path, { logger, onChange, lose });
    this.#passHost = { ...host, progress: this.#progress, onData: onChange };
  }

  /** The one that is under way. */
  get pass(): RedrivePass | undefined {
    return this.#pass;
  }

  get isDue(): boolean {
    return this.#pass !== undefined || this.#dueRun() !== undefined;
  }

  /** Whether it is known that no letter is due. */
  get isSettled(): boolean {
    return this.#runs !== undefined && (this.#runs.length === 0 || (this.#progress.isLoaded && !this.isDue));
  }

  get problem(): string | undefined {
    const reason = this.#pass?.problem ?? this.#progress.problem;
    return reason && `Its dead letters cannot be delivered again yet. ${reason}`;
  }

  setRuns(runs: readonly RedriveRange[]): void {
    this.#runs = runs;
    this.#pass?.shorten(runs);
    if (runs.length > 0 && !this.#progress.isLoaded) this.#progress.load();
    else this.onChange();
  }

  /** Up to `limit` letters, if any have been fetched. */
  take(limit: number): Errand | undefined {
    for (let pass = this.#pass ?? this.#begin(); pass; pass = this.#begin()) {
      const errand = pass.take(limit);
      if (errand || !pass.isDone) return errand;
      pass.noteProgress();
      this.rewind();
    }
    return undefined;
  }

  /** Forgets the letters that were taken and not finished, so that they come again. */
  rewind(): void {
    this.#pass?.close();
    this.#pass = undefined;
  }

  close(): void {
    this.onChange = () => {};
    this.rewind();
    this.#runs = [];
    this.#progress.close();
  }

  #dueRun(): RedriveRange | undefined {
    return this.#progress.isLoaded ? this.#runs?.find((run) => this.#nextOf(run) < run.end) : undefined;
  }

  #nextOf(run: RedriveRange): number {
    return Math.max(run.start, this.#progress.of(redriveKeyOf(run)));
  }

  #begin(): RedrivePass | undefined {
    const run = this.#progress.isInDoubt ? undefined : this.#dueRun();
    this.#pass = run && new RedrivePass(run, this.#nextOf(run), this.#passHost);
    return this.#pass;
  }
}
