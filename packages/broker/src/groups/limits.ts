import { KIB, MIB } from '@metaq/common/protocol';

export const MIN_SESSION_TIMEOUT_MS = 6000;
export const MAX_SESSION_TIMEOUT_MS = 1_800_000;

export const MAX_MEMBERS = 2000;
/** One member may offer this many assignors. */
export const MAX_PROTOCOLS = 32;
/** These bound the stored form of the members, with their subscriptions and assignments, in one group and in all. */
export const MAX_GROUP_BYTES = 16 * MIB;
export const MAX_TOTAL_BYTES = 128 * MIB;

export const MAX_COMMIT_METADATA_LENGTH = 4 * KIB;

/** ZooKeeper lists all groups in one reply, which must stay below its limit of 1 MiB. */
export const MAX_GROUPS = 10_000;
export const MAX_GROUP_NAMES_BYTES = 900_000;
