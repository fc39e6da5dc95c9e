/**
 * The vocabulary of the tables that describe Kafka's requests and responses. A table lists its fields in wire order:
 *
 *     { groupId: string, instanceId: string.since(3).nullable().default(null), topics: arrayOf({ name: string }) }
 *
 * A decoded value has every field, and one that its version lacks has its default. A value to encode may leave out the
 * fields that have an explicit default.
 */

export type PrimitiveKind =
  'boolean' | 'int8' | 'int16' | 'int32' | 'int64' | 'uuid' | 'string' | 'bytes' | 'records';

export type FieldType =
  { kind: PrimitiveKind } | { kind: 'array'; item: AnyField } | { kind: 'struct'; table: Table };

export interface FieldSpec {
  type: FieldType;
  firstVersion: number;
  lastVersion: number;
  nullableSince: number;
  tag: number | undefined;
  defaultValue: unknown;
}

/** One field of a table. Each method returns a changed copy. `Read` and `Written` exist only for the compiler. */
export class Field<Read, Written = Read> {
  declare readonly types: { read: Read; written: Written };
  readonly spec: FieldSpec;

  constructor(spec: FieldSpec) {
    this.spec = spec;
  }

  since(firstVersion: number): Field<Read, Written> {
    return new Field({ ...this.spec, firstVersion });
  }

  /** `lastVersion` is the last one that has the field. */
  upTo(lastVersion: number): Field<Read, Written> {
    return new Field({ ...this.spec, lastVersion });
  }

  /** Allows null in a string, bytes, records or an array. In a version before `nullableSince`, null is sent as empty. */
  nullable(nullableSince = 0): Field<Read | null, Written | null> {
    return new Field({ ...this.spec, nullableSince });
  }

  /** Without this, the default is zero, false or empty. */
  default(defaultValue: Read): Field<Read, Written | undefined> {
    return new Field({ ...this.spec, defaultValue });
  }

  /** A tagged field is sent after the others, in flexible versions only, and only if it was given and is not its default. */
  tagged(tag: number): Field<Read, Written | undefined> {
    return new Field({ ...this.spec, tag });
  }
}

export interface AnyField {
  readonly types: { read: unknown; written: unknown };
  readonly spec: FieldSpec;
}

export type Table = Record<string, AnyField>;

export type Decoded<T extends Table> = { [Name in keyof T]: T[Name]['types']['read'] };

type OptionalNames<T extends Table> = {
  [Name in keyof T]: undefined extends T[Name]['types']['written'] ? Name : never;
}[keyof T];

export type Encodable<T extends Table> = {
  [Name in Exclude<keyof T, OptionalNames<T>>]: T[Name]['types']['written'];
} & { [Name in OptionalNames<T>]?: T[Name]['types']['written'] };

/** Kafka sends this for "no id". */
export const ZERO_UUID = 'AAAAAAAAAAAAAAAAAAAAAA';
const NO_BYTES = Buffer.alloc(0);

export const boolean: Field<boolean> = fieldOf({ kind: 'boolean' }, false);
export const int8: Field<number> = fieldOf({ kind: 'int8' }, 0);
export const int16: Field<number> = fieldOf({ kind: 'int16' }, 0);
export const int32: Field<number> = fieldOf({ kind: 'int32' }, 0);
/** A value beyond 2^53 is rounded, so check with `Number.isSafeInteger` where that matters. */
export const int64: Field<number> = fieldOf({ kind: 'int64' }, 0);
/** The 16 bytes are given in base64url, as Kafka's tools print them. */
export const uuid: Field<string> = fieldOf({ kind: 'uuid' }, ZERO_UUID);
/** A string longer than Kafka's limit of 32,767 bytes is cut when it is written. */
export const string: Field<string> = fieldOf({ kind: 'string' }, '');
/** Decoded bytes are a copy, which may be kept. */
export const bytes: Field<Buffer, Uint8Array> = fieldOf({ kind: 'bytes' }, NO_BYTES);
/** Decoded records are a view of the frame. Written ones may come in parts, and large parts are not copied. */
export const records: Field<Buffer, Buffer | readonly Buffer[]> = fieldOf({ kind: 'records' }, NO_BYTES);

export function struct<T extends Table>(table: T): Field<Decoded<T>, Encodable<T>> {
  return fieldOf({ kind: 'struct', table }, defaultsOf(table));
}

export function arrayOf<Read, Written>(item: Field<Read, Written>): Field<Read[], readonly Written[]>;
export function arrayOf<T extends Table>(item: T): Field<Decoded<T>[], readonly Encodable<T>[]>;
export function arrayOf(item: AnyField | Table): AnyField {
  return fieldOf({ kind: 'array', item: item instanceof Field ? item : struct(item as Table) }, []);
}

/** Most responses have these. */
export const throttleTimeMs: Field<number, number | undefined> = int32.default(0);
export const errorCode: Field<number, number | undefined> = int16.default(0);
export const errorMessage: Field<string | null, string | null | undefined> = string.nullable().default(null);

export function defaultsOf(table: Table): Record<string, unknown> {
  return Object.fromEntries(Object.entries(table).map(([name, { spec }]) => [name, spec.defaultValue]));
}

function fieldOf<Read, Written>(type: FieldType, defaultValue: unknown): Field<Read, Written> {
  return new Field({
    type,
    firstVersion: 0,
    lastVersion: Number.POSITIVE_INFINITY,
    nullableSince: Number.POSITIVE_INFINITY,
    tag: undefined,
    // All decoded values share a default array or struct.
    defaultValue: Buffer.isBuffer(defaultValue) ? defaultValue : Object.freeze(defaultValue),
  });
}
