import { KIB, MIB } from '@metaq/common/protocol';

export const MAX_CONNECTIONS = 1024;
/** These two limits add up to less than `MAX_CONNECTIONS`, which leaves room for probes and publishers. */
export const MAX_WAITING_RECEIVES = 512;
export const MAX_EVENT_STREAMS = 256;
/** This many requests may queue on one connection, behind the one that is being answered. */
export const MAX_PIPELINED = 128;
/** Each browse request may hold 32 MiB of messages until its reply has been read. */
export const MAX_BROWSES = 4;

/** Each consumer that runs for HTTP callers may hold 4 MiB of fetched messages and 8 MiB of leased ones. */
export const MAX_MEMBERS = 32;
export const MEMBER_IDLE_MS = 15_000;

export const HEADERS_TIMEOUT_MS = 5000;
export const REQUEST_TIMEOUT_MS = 120_000;
export const KEEP_ALIVE_MS = 72_000;
/** A connection is closed after this long without traffic, which is longer than a receive or a publish can wait. */
export const STALLED_MS = 90_000;

/** The rest of a refused body is read and dropped for this long. */
export const LINGER_MS = 2000;

/** An unfinished body must grow by this many bytes in each interval, or its request is refused. */
export const BODY_PACE = { intervalMs: 5000, bytes: 64 * KIB };
/** All request bodies share this much memory, from their first byte until their replies are sent. */
export const BODY_BUDGET_BYTES = 32 * MIB;
/** A body up to this size is read even when the shared memory is used up. */
export const SMALL_BODY_BYTES = 16 * KIB;
/** This limit applies to every route except publishing. */
export const MAX_BODY_BYTES = MIB;
