/**
 * A frame is a u32 length of the header, a u32 length of the body, a msgpack header, and the body. The lengths are
 * little-endian. Eight zero bytes are a heartbeat.
 */
import { KIB } from './limits.ts';
import { packPlain } from './msgpack.ts';

export const FRAME_PREFIX_BYTES = 8;
export const HEARTBEAT: Buffer = Buffer.alloc(FRAME_PREFIX_BYTES);
/** A TLS client's first message starts with these bytes. */
export const TLS_HANDSHAKE: Buffer = Buffer.from([0x16, 0x03, 0x01]);

/** Below this, copying a part costs less than handing it to the socket by itself. */
const COPIED_PART_BYTES = 4 * KIB;

/** Returns the buffers to write for one frame. They may share memory with `body`. */
export function encodeFrame(header: unknown, body: readonly Buffer[]): Buffer[] {
  const packed = packPlain(header);
  let bodyBytes = 0;
  for (const part of body) bodyBytes += part.length;
  const copies = bodyBytes <= body.length * COPIED_PART_BYTES;

  const head = Buffer.allocUnsafe(FRAME_PREFIX_BYTES + packed.length + (copies ? bodyBytes : 0));
  head.writeUInt32LE(packed.length, 0);
  head.writeUInt32LE(bodyBytes, 4);
  head.set(packed, FRAME_PREFIX_BYTES);
  if (!copies) return [head, ...body];

  let position = FRAME_PREFIX_BYTES + packed.length;
  for (const part of body) {
    head.set(part, position);
    position += part.length;
  }
  return [head];
}

/** Kafka's clients start with ApiVersions, SaslHandshake or Metadata. */
const FIRST_KAFKA_KEYS = [18, 17, 3];

/** Tells from the first bytes of a connection what its peer speaks, so that a peer at the wrong port can be named. */
export function protocolOf(first: Buffer): 'tls' | 'http' | 'kafka' | 'native' | undefined {
  if (first.length < 4) return undefined;
  if (TLS_HANDSHAKE.equals(first.subarray(0, TLS_HANDSHAKE.length))) return 'tls';
  if (/^(HTTP|GET |HEAD|POST|PUT |PATC|DELE|OPTI)/.test(first.toString('latin1', 0, 4))) return 'http';
  // Both protocols start with a small length, which is little-endian in ours and big-endian in Kafka's.
  if (first[0] !== 0) return first.readUInt16BE(2) === 0 ? 'native' : undefined;
  return first[1] === 0 && first[4] === 0 && FIRST_KAFKA_KEYS.includes(first[5] as number)
    ? 'kafka'
    : undefined;
}

/** This is never sent to the peer, which would take its first bytes for the length of a huge response. */
export const KAFKA_AT_WRONG_PORT =
  "The peer is a Kafka client. It needs the broker's kafkaPort, usually 9092.";
export const TLS_WITHOUT_SETTINGS = 'The peer speaks TLS, and this end has no [tls] section.';
