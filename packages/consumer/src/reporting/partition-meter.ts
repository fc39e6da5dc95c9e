import { ArrivalRateMeter, CounterRateMeter } from '@metaq/common/client';
import type { PartitionReport } from '@metaq/common/zookeeper';
import type { MessageCounts, PartitionActivity } from './activity.ts';

/** A call is taken to hang once it has run this many times longer than `slowHandlerMs`, and than recent calls. */
const HUNG_FACTOR = 3;
const LONG_CALL_MS = 1000;
/** After this many samples in a row in which calls were quick, an earlier long one no longer counts. */
const QUICK_SAMPLES = 3;
/**
 * The share of dead letters is taken over the last few samples in which messages were finished, until they are too old.
 */
const OUTCOME_SAMPLES = 10;
const OUTCOME_MS = 300_000;

/**
 * Turns periodic samples of one partition into its rates and its report. It adds no cost to a message, since it only
 * samples.
 */
export class PartitionActivitySampler {
  readonly #finished = new CounterRateMeter();
  readonly #passed = new CounterRateMeter();
  readonly #arrivals = new ArrivalRateMeter();
  #last: PartitionActivity | undefined;
  #outcomes: (MessageCounts & { atMs: number })[] = [];
  #longestCallMs: number | undefined;
  #quickSamples = 0;

  /** Adds a sample and returns the partition's report, or nothing if the partition is idle. */
  sample(
    activity: PartitionActivity,
    atMs: number,
  ): Omit<PartitionReport, 'topic' | 'partition'> | undefined {
    const { finished, deadLetters: _, slowCallMs, finishedOffset, endOffset, hasTags, ...doing } = activity;
    const { oldestCall, retry, waitsFor, isRedriving } = doing;
    const hasWork = Boolean(oldestCall ?? retry ?? isRedriving) || finishedOffset < (endOffset ?? 0);
    this.#finished.add(atMs, finished, hasWork);
    if (hasTags) this.#passed.add(atMs, finishedOffset, hasWork);
    if (endOffset !== undefined) this.#arrivals.add(atMs, endOffset);
    this.#noteCalls(activity);
    const outcomes = this.#noteOutcomes(activity, atMs);
    this.#last = activity;

    const rate = this.#finished.perSecond;
    if (!hasWork && !waitsFor && !outcomes && !rate) return undefined;
    const longestCallMs = this.#longestCallMs;
    const isHung = oldestCall && oldestCall.forMs >= HUNG_FACTOR * Math.max(slowCallMs, longestCallMs ?? 0);
    return {
      ...doing,
      // If the partition is known to be blocked, its rate is 0 without waiting for a first call to end.
      rate: rounded(rate) ?? (isHung || retry || waitsFor ? 0 : undefined),
      offsetRate: rounded(this.#passed.perSecond),
      burstRate: rounded(this.#arrivals.perSecondOverBursts),
      outcomes,
      longestCallMs,
      isHung: isHung || undefined,
    };
  }

  /** A call that was the oldest at the last sample, and is not any more, took at least as long as it had run by then. */
  #noteCalls({ oldestCall, finished }: PartitionActivity): void {
    const last = this.#last;
    if (!last || finished === last.finished) return;
    const before = last.oldestCall;
    if (before && before.forMs >= LONG_CALL_MS) {
      this.#quickSamples = 0;
      if (oldestCall?.offset !== before.offset)
        this.#longestCallMs = Math.max(before.forMs, (this.#longestCallMs ?? 0) >> 1);
    } else if (++this.#quickSamples >= QUICK_SAMPLES) this.#longestCallMs = undefined;
  }

  #noteOutcomes(counts: MessageCounts, atMs: number): PartitionReport['outcomes'] {
    const finished = counts.finished - (this.#last?.finished ?? 0);
    const deadLetters = counts.deadLetters - (this.#last?.deadLetters ?? 0);
    if (finished > 0) this.#outcomes.push({ atMs, finished, deadLetters });
    this.#outcomes = this.#outcomes.filter((each) => atMs - each.atMs < OUTCOME_MS).slice(-OUTCOME_SAMPLES);
    const total = (field: keyof MessageCounts): number =>
      this.#outcomes.reduce((sum, each) => sum + each[field], 0);
    return total('deadLetters') > 0 ? [total('finished'), total('deadLetters')] : undefined;
  }
}

function rounded(rate: number | undefined): number | undefined {
  return rate && Number(rate.toPrecision(3));
}
