/**
 * Without its native part, as in a bundle, msgpackr reads longer strings with a TextDecoder, which drops a leading
 * byte order mark. Text that was read from a file often has one, so the decoder is given a second one to drop.
 */
import { pack, unpack } from 'msgpackr';
import { checkMsgpack, STR_32 } from '../protocol/msgpack-check.ts';

const MARK = Buffer.from('\ufeff');
/** msgpackr decodes strings of up to this length by itself. */
const MAX_KEPT_BYTES = 64;

const PROBE = '\ufeff'.repeat(MAX_KEPT_BYTES);
const DROPS_MARKS = unpack(pack(PROBE)) !== PROBE;

/** Returns `packed` with a second mark before each string from which msgpackr would drop the first. */
export function protectMarks(packed: Buffer, extensions: readonly number[]): Buffer {
  if (!DROPS_MARKS || packed.length <= MAX_KEPT_BYTES || !packed.includes(MARK)) return packed;
  const parts: Buffer[] = [];
  let copied = 0;
  checkMsgpack(packed, extensions, packed.length, (start, textStart, length) => {
    if (length <= MAX_KEPT_BYTES || !MARK.equals(packed.subarray(textStart, textStart + MARK.length))) return;
    const header = Buffer.of(STR_32, 0, 0, 0, 0);
    header.writeUInt32BE(length + MARK.length, 1);
    parts.push(packed.subarray(copied, start), header, MARK);
    copied = textStart;
  });
  return Buffer.concat([...parts, packed.subarray(copied)]);
}
