import type { HandlerActivity } from '@metaq/common/zookeeper';

/** How long a call may take before it is worth a mention, unless `slowHandlerMs` says otherwise. */
export const DEFAULT_SLOW_CALL_MS = 10_000;

/** Running counts of one partition's messages since it was claimed. */
export interface WorkCounts {
  /** Redriven messages and those that became dead letters count too. */
  finished: number;
  deadLetters: number;
}

/** One look at a partition. This is all that reporting knows of how messages are read and handled. */
export interface Activity extends WorkCounts, HandlerActivity {
  slowCallMs: number;
  /** Everything below is finished, or was not meant for this subscription. */
  finishedOffset: number;
  /** The end of the log, as of the last fetch. */
  endOffset: number | undefined;
  hasTags: boolean;
}
