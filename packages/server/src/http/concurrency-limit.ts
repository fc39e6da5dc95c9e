import { MetaqError } from '@metaq/common/protocol';

/** Counts the running requests of one kind, and refuses those past a limit instead of queueing them. */
export class ConcurrencyLimit {
  readonly #limit: number;
  readonly #refusal: string;
  #running = 0;

  constructor(limit: number, noun: string, advice = 'Try again, or ask another broker.') {
    this.#limit = limit;
    this.#refusal = `The limit of ${limit} ${noun} is reached. ${advice}`;
  }

  async run<T>(work: () => Promise<T>): Promise<T> {
    if (this.#running === this.#limit) throw new MetaqError('TOO_MANY_CONNECTIONS', this.#refusal);
    this.#running++;
    return work().finally(() => this.#running--);
  }
}
