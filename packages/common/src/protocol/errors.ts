import { types } from 'node:util';

/** Lists every error code, and whether the same call may succeed when it is made again. */
const RETRIABLE = {
  // The caller's input
  INVALID_OPTION: false,
  INVALID_NAME: false,
  INVALID_VALUE: false,
  INVALID_CONFIG: false,
  MESSAGE_TOO_LARGE: false,
  LIMIT_EXCEEDED: false,
  UNKNOWN_TOPIC: false,
  UNKNOWN_GROUP: false,
  UNKNOWN_BROKER: false,
  TOPIC_EXISTS: false,
  GROUP_ACTIVE: false,
  BROKER_RUNNING: false,
  WOULD_LOSE_DATA: false,
  UNKNOWN_PARTITION: false,
  OFFSET_OUT_OF_RANGE: false,

  // The client's own state
  BUFFER_FULL: true,
  TIMEOUT: true,
  ABORTED: false,
  CLOSED: false,
  CONSUMER_ID_IN_USE: false,
  GROUP_MISMATCH: false,
  OFFSET_STORE_FAILED: true,

  // A transaction's state
  TRANSACTION_EXISTS: false,
  TRANSACTION_ENDED: false,
  TRANSACTION_ABORTED: true,
  TRANSACTION_TIMED_OUT: true,
  COMMIT_UNKNOWN: false,
  COMMIT_PENDING: false,
  UNKNOWN_TRANSACTION: false,

  // The broker's answer
  PUBLISH_REFUSED: false,
  SUBSCRIBE_REFUSED: false,
  NOT_LEADER: true,
  NOT_ENOUGH_REPLICAS: true,
  REPAIRING: true,
  DAMAGED: false,
  OUT_OF_SEQUENCE: true,
  KEYS_MOVED: true,
  SEAL_PENDING: true,
  DISK_FULL: true,
  STORAGE_FAILED: true,
  TOO_MANY_CONNECTIONS: true,
  START_REFUSED: false,
  INTERNAL: false,

  // Who the client is
  UNAUTHENTICATED: false,
  FORBIDDEN: false,
  TOO_MANY_LOGINS: true,
  TLS_FAILED: false,

  // The wire
  BROKER_UNAVAILABLE: true,
  WRONG_BROKER: true,
  CONNECTION_LOST: true,
  CORRUPT_BATCH: true,
  MALFORMED_BATCH: false,
  BAD_FRAME: false,
  UNSUPPORTED_VERSION: false,

  // HTTP
  UNKNOWN_ROUTE: false,
  FORBIDDEN_SITE: false,
  UNKNOWN_RECEIPT: false,
  LEASE_ENDED: false,

  // The registry
  ZOOKEEPER_UNAVAILABLE: true,
  ZOOKEEPER_REFUSED: false,
  BAD_REGISTRY: false,
} as const satisfies Record<string, boolean>;

export type ErrorCode = keyof typeof RETRIABLE;

/** Says whether a failed write is known not to have happened, or may have happened. */
export type Outcome = 'not-written' | 'unknown';

export interface ErrorDetails {
  outcome?: Outcome;
  messageId?: string;
  cause?: unknown;
}

/** Reports an expected failure, as opposed to a bug. Its message names the cause and, if there is one, the fix. */
export class MetaqError extends Error {
  override readonly name: string = 'MetaqError';
  readonly code: ErrorCode;
  readonly retriable: boolean;
  declare readonly outcome?: Outcome;
  declare readonly messageId?: string;

  constructor(code: ErrorCode, message: string, { cause, outcome, messageId }: ErrorDetails = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    // A newer broker may send a code that this table lacks.
    this.retriable = RETRIABLE[code] === true;
    if (outcome !== undefined) this.outcome = outcome;
    if (messageId !== undefined) this.messageId = messageId;
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as { code?: string } | null | undefined)?.code as string);
}

/** Under Jest, Node's own errors come from another realm, so `instanceof Error` misses them. */
export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

export function messageOf(error: unknown): string {
  return isError(error) ? error.message : String(error);
}
