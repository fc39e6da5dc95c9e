import type { StagedResult } from '../message.ts';

/** Where a send's outcome is to be had. */
export interface Outcomes {
  outcomeAt(index: number): Promise<StagedResult>;
}

/**
 * The promise of a transaction's send, which does nothing until it is asked. Few are, since the commit reports
 * every failure, and a real one would be half of what a message costs. Nor can it be an unhandled rejection.
 */
export class StagedSend implements Promise<StagedResult> {
  declare readonly [Symbol.toStringTag]: string;
  readonly #outcomes: Outcomes;
  readonly #index: number;
  #outcome: Promise<StagedResult> | undefined;

  static {
    Object.setPrototypeOf(StagedSend.prototype, Promise.prototype);
    // Some libraries make further promises with the constructor of the one that they are given.
    Object.defineProperty(StagedSend.prototype, 'constructor', { value: Promise });
  }

  constructor(outcomes: Outcomes, index: number) {
    this.#outcomes = outcomes;
    this.#index = index;
  }

  // biome-ignore lint/suspicious/noThenProperty: it is meant to be awaited.
  then<Value = StagedResult, Fallback = never>(
    onStaged?: ((result: StagedResult) => Value | PromiseLike<Value>) | null,
    onFailed?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    this.#outcome ??= this.#outcomes.outcomeAt(this.#index);
    return this.#outcome.then(onStaged, onFailed);
  }

  catch<Fallback = never>(
    onFailed?: ((error: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<StagedResult | Fallback> {
    return this.then(undefined, onFailed);
  }

  finally(onEnded?: (() => void) | null): Promise<StagedResult> {
    return this.then().finally(onEnded);
  }
}
