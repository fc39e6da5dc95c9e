import type { HandlerActivity } from '@metaq/common/zookeeper';

/** A handler call that takes longer than this is reported as slow, unless `slowHandlerMs` says otherwise. */
export const DEFAULT_SLOW_CALL_MS = 10_000;

/** Running counts of one partition's messages since it was claimed. */
export interface MessageCounts {
  /** Redriven messages and those that became dead letters count too. */
  finished: number;
  deadLetters: number;
}

/**
 * A sample of what is happening in one partition. It is all that reporting knows of how messages are read and handled.
 */
export interface PartitionActivity extends MessageCounts, HandlerActivity {
  slowCallMs: number;
  /** Every offset below this is finished, or held no message for this subscription. */
  finishedOffset: number;
  /** The end of the log, as of the last fetch. */
  endOffset: number | undefined;
  hasTags: boolean;
}
