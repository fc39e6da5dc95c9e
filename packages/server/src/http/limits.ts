import { KIB, MIB } from '@metaq/common/protocol';

export const MAX_CONNECTIONS = 1024;
/** Together they leave connections for probes and publishers. */
export const MAX_WAITING_RECEIVES = 512;
export const MAX_EVENT_STREAMS = 256;
/** On one connection, behind the request that is being answered. */
export const MAX_PIPELINED = 128;
/** Each may hold 32 MiB of messages until its reply has been read. */
export const MAX_BROWSES = 4;

/** Each may hold 4 MiB of fetched messages and 8 MiB of leased ones. */
export const MAX_MEMBERS = 32;
export const MEMBER_IDLE_MS = 15_000;

export const HEADERS_TIMEOUT_MS = 5000;
export const REQUEST_TIMEOUT_MS = 120_000;
export const KEEP_ALIVE_MS = 72_000;
/** A connection on which nothing moves. It is longer than a receive or a publish can wait. */
export const STALLED_MS = 90_000;

/** How long the rest of a refused body is read and dropped. */
export const LINGER_MS = 2000;

/** In each such interval, an unfinished body must grow by so much. */
export const BODY_PACE = { intervalMs: 5000, bytes: 64 * KIB };
/** Of all bodies, from their first byte until they are answered. */
export const BODY_BUDGET_BYTES = 32 * MIB;
/** A body of this size is read even when the budget is used up. */
export const SMALL_BODY_BYTES = 16 * KIB;
/** For every route but publishing. */
export const MAX_BODY_BYTES = MIB;
