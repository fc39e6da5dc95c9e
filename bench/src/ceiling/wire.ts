// A connection starts with `write TOPIC` or `read TOPIC`. A batch is the length and checksum of its
// body, and then the body: each message after its length. The server answers a greeting to write, and
// each batch once it is synced, with one byte.
export const HEADER_BYTES = 8;
export const LENGTH_BYTES = 4;
