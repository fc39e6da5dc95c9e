import { type Logger, MetaqError } from '@metaq/common/protocol';
import { isDiskFull, isSystemError } from '../log/disk/disk.ts';
import type { BrokerCounters } from '../stats/counters.ts';

export interface RequestErrorsOptions {
  brokerId: number;
  counters: BrokerCounters;
  logger: Logger;
  onBug(error: unknown): void;
}

/** Decides what a client is told when its request throws, and reports a bug so that the broker stops. */
export class RequestErrorMapper {
  readonly #options: RequestErrorsOptions;

  constructor(options: RequestErrorsOptions) {
    this.#options = options;
  }

  /** Returns the error to send to the client, and counts it as a refusal. */
  refuse(error: unknown): MetaqError {
    return this.#options.counters.countRefusal(this.asFailure(error));
  }

  /** Anything but a `MetaqError` or an error of the disk is a bug, whose details go only to the log. */
  asFailure(error: unknown): MetaqError {
    if (error instanceof MetaqError) return error;
    const { brokerId, logger, onBug } = this.#options;
    logger.error({ err: error }, 'A request failed');
    if (isSystemError(error)) {
      const code = isDiskFull(error) ? 'DISK_FULL' : 'STORAGE_FAILED';
      return new MetaqError(code, `The disk of broker ${brokerId} failed: ${error.code}.`);
    }
    onBug(error);
    return new MetaqError('INTERNAL', `Broker ${brokerId} met a bug, and is stopping.`, {
      outcome: 'unknown',
    });
  }
}
