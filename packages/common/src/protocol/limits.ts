export const KIB = 1024;
export const MIB = 1024 * KIB;

export const MAX_NAME_BYTES = 200;
/** A topic's name may be as long as in Kafka. */
export const MAX_TOPIC_NAME_BYTES = 249;
export const MAX_PASSWORD_BYTES = KIB;
export const MAX_KEY_BYTES = 4 * KIB;
export const MAX_HEADERS_BYTES = 64 * KIB;
/** One subscription may filter by this many tags. */
export const MAX_FILTER_TAGS = 256;

/** A message's size is that of its value. Its key, tag, id and headers have limits of their own. */
export const DEFAULT_MAX_MESSAGE_BYTES = 4 * MIB;
export const MAX_MESSAGE_BYTES = 64 * MIB;

/** A batch or a request stops growing here. Only a single larger message takes it further. */
export const FULL_BATCH_BYTES = MIB;

export const MAX_PARTITIONS_PER_BROKER = 10_000;
export const MAX_CONNECTIONS = 10_000;

/**
 * After an operator accepts a loss of data, offsets jump to the next multiple of this, past any that the lost disk
 * used.
 */
export const OFFSETS_PER_LOSS = 2 ** 46;

/** A producer may have this many batches in flight to one partition. */
export const MAX_AWAITED_BATCHES = 16;

/** A broker remembers a producer for twice this long, so that it recognises every retry as a duplicate. */
export const MAX_DELIVERY_TIMEOUT_MS = 3_600_000;
