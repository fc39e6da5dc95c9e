export const KIB = 1024;
export const MIB = 1024 * KIB;

export const MAX_NAME_BYTES = 200;
export const MAX_PASSWORD_BYTES = KIB;
export const MAX_KEY_BYTES = 4 * KIB;
export const MAX_HEADERS_BYTES = 64 * KIB;
/** In one subscription. */
export const MAX_FILTER_TAGS = 256;

/** A message's size is that of its value. Its key, tag, id and headers have limits of their own. */
export const DEFAULT_MAX_MESSAGE_BYTES = 4 * MIB;
export const MAX_MESSAGE_BYTES = 64 * MIB;

/** A batch or a request stops growing here. Only a single larger message takes it further. */
export const FULL_BATCH_BYTES = MIB;

export const MAX_PARTITIONS_PER_BROKER = 10_000;
export const MAX_CONNECTIONS = 10_000;

/** Each accepted loss moves offsets on to the next multiple of this, past any that the lost disk could have used. */
export const OFFSETS_PER_LOSS = 2 ** 46;

/** How many batches a producer may have sent to one partition without knowing their outcome. */
export const MAX_AWAITED_BATCHES = 16;

/** A broker remembers a producer for twice this long, so that it knows every retry for what it is. */
export const MAX_DELIVERY_TIMEOUT_MS = 3_600_000;
