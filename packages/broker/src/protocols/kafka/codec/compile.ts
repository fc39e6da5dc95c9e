/** Turns a table into the functions that read and write one version of it, so that no request has to look at versions. */
import { type AnyField, defaultsOf, type PrimitiveKind, type Table } from './fields.ts';
import { malformed, type Reader } from './reader.ts';
import { byteLengthOf, Writer } from './writer.ts';

export interface Codec<Read = unknown, Written = Read> {
  read(reader: Reader): Read;
  write(writer: Writer, value: Written): void;
}

export interface Version {
  number: number;
  /** A flexible version has varints for lengths, and tagged fields at the end of each struct. */
  isFlexible: boolean;
}

type Struct = Record<string, unknown>;

interface CompiledField {
  name: string;
  codec: Codec;
  defaultValue: unknown;
}

const MAX_STRING_BYTES = 0x7fff;
const UUID_BYTES = 16;

const FIXED_SIZE = {
  boolean: { read: (from) => from.int8() !== 0, write: (to, value) => to.int8(value ? 1 : 0) },
  int8: { read: (from) => from.int8(), write: (to, value) => to.int8(value as number) },
  int16: { read: (from) => from.int16(), write: (to, value) => to.int16(value as number) },
  int32: { read: (from) => from.int32(), write: (to, value) => to.int32(value as number) },
  int64: { read: (from) => from.int64(), write: (to, value) => to.int64(value as number) },
  uuid: {
    read: (from) => from.text(UUID_BYTES, 'base64url'),
    write: (to, value) => to.text(value as string, UUID_BYTES, 'base64url'),
  },
} satisfies Partial<Record<PrimitiveKind, Codec>>;

/** A compact length is stored plus one, so that zero can mean null. */
const COMPACT_LENGTH: Codec<number> = {
  read: (from) => from.unsignedVarint() - 1,
  write: (to, length) => to.unsignedVarint(length + 1),
};

/** The part of a string, bytes or an array that follows its length. */
interface Content<T> {
  lengthOf(value: T): number;
  read(reader: Reader, length: number): unknown;
  write(writer: Writer, value: T, length: number): void;
}

const STRING: Content<string> = {
  lengthOf: (text) => Math.min(Buffer.byteLength(text), MAX_STRING_BYTES),
  read(reader, length) {
    if (length > MAX_STRING_BYTES) throw malformed(`has a string of ${length} bytes`);
    return reader.text(length, 'utf8');
  },
  write: (writer, text, length) => writer.text(text, length, 'utf8'),
};

const RECORDS: Content<Uint8Array | readonly Uint8Array[]> = {
  lengthOf: (value) => (value instanceof Uint8Array ? value.length : byteLengthOf(value)),
  read: (reader, length) => reader.view(length),
  write(writer, value) {
    if (value instanceof Uint8Array) writer.bytes(value);
    else for (const part of value) writer.bytes(part);
  },
};

const BYTES: typeof RECORDS = { ...RECORDS, read: (reader, length) => Buffer.from(reader.view(length)) };

export function compileTable(table: Table, version: Version): Codec<Struct> {
  const ordered: CompiledField[] = [];
  const tagged: [tag: number, field: CompiledField][] = [];
  for (const [name, field] of Object.entries(table)) {
    const { firstVersion, lastVersion, tag, defaultValue } = field.spec;
    if (version.number < firstVersion || version.number > lastVersion) continue;
    const compiled = { name, codec: compileField(field, version), defaultValue };
    if (tag === undefined) ordered.push(compiled);
    else tagged.push([tag, compiled]);
  }
  const byTag = new Map(tagged.sort(([a], [b]) => a - b));
  const defaults = defaultsOf(table);
  return {
    read(reader) {
      const struct = { ...defaults };
      for (const { name, codec } of ordered) struct[name] = codec.read(reader);
      if (version.isFlexible) readTagged(reader, byTag, struct);
      return struct;
    },
    write(writer, struct) {
      for (const { name, codec, defaultValue } of ordered) {
        const value = struct[name];
        codec.write(writer, value === undefined ? defaultValue : value);
      }
      if (version.isFlexible) writeTagged(writer, tagged, struct);
    },
  };
}

function compileField({ spec }: AnyField, version: Version): Codec {
  const { type } = spec;
  const withLength = <T>(content: Content<T>, classicLength: 'int16' | 'int32'): Codec =>
    lengthPrefixed(
      content,
      version.isFlexible ? COMPACT_LENGTH : FIXED_SIZE[classicLength],
      version.number >= spec.nullableSince,
    );
  switch (type.kind) {
    case 'string':
      return withLength(STRING, 'int16');
    case 'bytes':
      return withLength(BYTES, 'int32');
    case 'records':
      return withLength(RECORDS, 'int32');
    case 'array':
      return withLength(itemsOf(compileField(type.item, version)), 'int32');
    case 'struct':
      return compileTable(type.table, version);
    default:
      return FIXED_SIZE[type.kind];
  }
}

function lengthPrefixed<T>(content: Content<T>, prefix: Codec<number>, isNullable: boolean): Codec {
  return {
    read(reader) {
      const length = prefix.read(reader);
      if (length >= 0) return content.read(reader, length);
      if (isNullable) return null;
      throw malformed('has null in a field that needs a value');
    },
    write(writer, value) {
      if (value === null) return prefix.write(writer, isNullable ? -1 : 0);
      const length = content.lengthOf(value as T);
      prefix.write(writer, length);
      content.write(writer, value as T, length);
    },
  };
}

function itemsOf(item: Codec): Content<readonly unknown[]> {
  return {
    lengthOf: (items) => items.length,
    read(reader, length) {
      reader.countItems(length);
      const items: unknown[] = [];
      while (items.length < length) items.push(item.read(reader));
      return items;
    },
    write(writer, items) {
      for (const value of items) item.write(writer, value);
    },
  };
}

/** Skips the tags that the table does not know, as a newer client may send. */
function readTagged(reader: Reader, byTag: ReadonlyMap<number, CompiledField>, struct: Struct): void {
  const count = reader.unsignedVarint();
  reader.countItems(count);
  for (let index = 0; index < count; index++) {
    const field = byTag.get(reader.unsignedVarint());
    const length = reader.unsignedVarint();
    const remainingAfter = reader.remainingBytes - length;
    if (field) struct[field.name] = field.codec.read(reader);
    if (reader.remainingBytes < remainingAfter) throw malformed('has a tagged field that exceeds its size');
    reader.skip(reader.remainingBytes - remainingAfter);
  }
}

function writeTagged(writer: Writer, tagged: readonly [number, CompiledField][], struct: Struct): void {
  const given = tagged.filter(
    ([, { name, defaultValue }]) => struct[name] !== undefined && struct[name] !== defaultValue,
  );
  writer.unsignedVarint(given.length);
  for (const [tag, { name, codec }] of given) {
    const content = new Writer();
    codec.write(content, struct[name]);
    const parts = content.finish();
    writer.unsignedVarint(tag);
    writer.unsignedVarint(byteLengthOf(parts));
    RECORDS.write(writer, parts, 0);
  }
}
