/** Converts a message's value into the formats in which it can be shown, copied and downloaded. */
import type { PlainMessage } from '@metaq/admin';

export interface ValueFormat {
  label: string;
  /** A long value is shown one part at a time, since a browser takes seconds to lay out much more. */
  partCount: number;
  part(index: number): string;
  /** Returns the whole value for the clipboard. It is absent if this format cannot represent the value exactly. */
  whole?: () => string;
}

export interface DisplayedValue {
  /** Describes the type of the value for the user. */
  kind: string;
  /** The format that suits the value best comes first. */
  formats: [ValueFormat, ...ValueFormat[]];
  file(): { content: Blob; extension: string };
}

const PART_CHARACTERS = 100_000;
const PART_BYTES = 16_384;
const ROW_BYTES = 16;
const PREVIEW_LENGTH = 200;

/** Returns `undefined` for a tombstone, which has no value. */
export function storedValueOf(message: PlainMessage): DisplayedValue | undefined {
  const { value, valueBase64, valuePacked, encoding, isTombstone } = message;
  if (isTombstone) return undefined;
  if (valueBase64 !== undefined) {
    const bytes = bytesOf(valueBase64);
    const text = textOf(bytes);
    const asText = textFormat('Text', text);
    if (!isUtf8(bytes)) asText.whole = undefined;
    const base64 = textFormat('Base64', valueBase64);
    return {
      kind: asText.whole ? 'Bytes' : 'Bytes, which are not UTF-8',
      formats: isReadable(text) ? [asText, hexFormat(bytes), base64] : [hexFormat(bytes), asText, base64],
      file: () => ({ content: new Blob([bytes]), extension: 'bin' }),
    };
  }
  if (typeof value === 'string' && valuePacked === undefined && encoding === undefined) {
    return {
      kind: 'Text',
      formats: [textFormat('Text', value), hexFormat(new TextEncoder().encode(value))],
      file: () => ({ content: new Blob([value]), extension: 'txt' }),
    };
  }
  const json = JSON.stringify(value, null, 2) ?? 'undefined';
  if (valuePacked === undefined) {
    return {
      kind: 'JSON',
      formats: [textFormat('JSON', json)],
      file: () => ({ content: new Blob([json]), extension: 'json' }),
    };
  }
  const packed = bytesOf(valuePacked);
  return {
    kind: 'Data beyond JSON. Bigints, dates and bytes are shown as text, and the download is exact, in MessagePack',
    formats: [textFormat('JSON', json), hexFormat(packed)],
    file: () => ({ content: new Blob([packed]), extension: 'msgpack' }),
  };
}

/** Returns the start of a value, for display on a single line. */
export function previewOf({ value, valueBase64, isTombstone }: PlainMessage): string {
  if (isTombstone) return '(tombstone)';
  if (typeof value === 'string') return value.slice(0, PREVIEW_LENGTH);
  if (valueBase64 === undefined) return (JSON.stringify(value) ?? 'undefined').slice(0, PREVIEW_LENGTH);
  const bytes = bytesOf(valueBase64.slice(0, PREVIEW_LENGTH));
  // In streaming mode, the decoder drops a last character that the cut has split.
  const text = new TextDecoder().decode(bytes, { stream: valueBase64.length > PREVIEW_LENGTH });
  return isReadable(text) ? text : hexOf(bytes, ' ');
}

/** Returns the key as text, or in hexadecimal if it is not UTF-8. */
export function keyTextOf({ key, keyBase64 }: PlainMessage): string | undefined {
  return keyBase64 === undefined ? key : hexLiteralOf(keyBase64);
}

/** Returns every header in its order, each with its value as text, or in hexadecimal if that is not UTF-8. */
export function headerTextsOf({ headers, headerList }: PlainMessage): [name: string, text: string][] {
  if (!headerList) return Object.entries(headers);
  return headerList.map(({ name, value, valueBase64 }) => [
    name,
    valueBase64 === undefined ? (value ?? '(null)') : hexLiteralOf(valueBase64),
  ]);
}

function hexLiteralOf(base64: string): string {
  return `0x${hexOf(bytesOf(base64), '')}`;
}

function textFormat(label: string, text: string): ValueFormat {
  // A part must not end between the two halves of a surrogate pair.
  const startOf = (index: number): number => {
    const start = index * PART_CHARACTERS;
    return /[\udc00-\udfff]/.test(text.charAt(start)) ? start + 1 : start;
  };
  return {
    label,
    partCount: Math.max(1, Math.ceil(text.length / PART_CHARACTERS)),
    part: (index) => text.slice(index === 0 ? 0 : startOf(index), startOf(index + 1)),
    whole: () => text,
  };
}

function hexFormat(bytes: Uint8Array): ValueFormat {
  const rowAt = (position: number): string => {
    const row = bytes.subarray(position, position + ROW_BYTES);
    const ascii = String.fromCharCode(...row).replace(/[^ -~]/g, '.');
    return `${position.toString(16).padStart(8, '0')}  ${hexOf(row, ' ').padEnd(3 * ROW_BYTES)} ${ascii}`;
  };
  return {
    label: 'Hex',
    partCount: Math.max(1, Math.ceil(bytes.length / PART_BYTES)),
    part(index) {
      const start = index * PART_BYTES;
      const length = Math.ceil(Math.min(PART_BYTES, bytes.length - start) / ROW_BYTES);
      return Array.from({ length }, (_, row) => rowAt(start + row * ROW_BYTES)).join('\n');
    },
    whole: () => hexOf(bytes, ''),
  };
}

function hexOf(bytes: Uint8Array, separator: string): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join(separator);
}

function bytesOf(base64: string): Uint8Array<ArrayBuffer> {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}

function textOf(bytes: Uint8Array): string {
  return new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes);
}

function isUtf8(bytes: Uint8Array): boolean {
  try {
    new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    return true;
  } catch {
    return false;
  }
}

function isReadable(text: string): boolean {
  return !/[^\P{Cc}\t\n\r]|\uFFFD/u.test(text);
}
