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
