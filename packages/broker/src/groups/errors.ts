import { hasCode, type Logger, MetaqError } from '@metaq/common/protocol';

/** Clients act on each of these differently, so they carry the names that the group protocol gives them. */
export type GroupErrorCode =
  | 'COORDINATOR_NOT_AVAILABLE'
  | 'FENCED_INSTANCE_ID'
  | 'GROUP_ID_NOT_FOUND'
  | 'GROUP_MAX_SIZE_REACHED'
  | 'ILLEGAL_GENERATION'
  | 'INCONSISTENT_GROUP_PROTOCOL'
  | 'INVALID_GROUP_ID'
  | 'INVALID_SESSION_TIMEOUT'
  | 'MEMBER_ID_REQUIRED'
  | 'NON_EMPTY_GROUP'
  | 'NOT_COORDINATOR'
  | 'REBALANCE_IN_PROGRESS'
  | 'UNKNOWN_MEMBER_ID'
  | 'UNSUPPORTED_VERSION';

/** The coordinator's refusal of a request. Most are ordinary steps of the protocol, and need no message. */
export class GroupError extends Error {
  readonly code: GroupErrorCode;
  /** With `MEMBER_ID_REQUIRED`, this is the id under which the client is to join again. */
  readonly memberId: string | undefined;

  constructor(code: GroupErrorCode, { message, memberId }: { message?: string; memberId?: string } = {}) {
    super(message ?? code);
    this.code = code;
    this.memberId = memberId;
  }
}

/** Logs a failure of background work. The ZooKeeper client reports its own outages, and the election a lost role. */
export function reportFailure(
  { logger, onBug }: { logger: Logger; onBug(error: unknown): void },
  error: unknown,
  what: string,
): void {
  if (!(error instanceof MetaqError || error instanceof GroupError)) onBug(error);
  else if (!hasCode(error, 'ZOOKEEPER_UNAVAILABLE', 'CLOSED', 'NOT_COORDINATOR'))
    logger.warn({}, `${what} ${error.message}`);
}
