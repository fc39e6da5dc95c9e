import { type Codec, compileTable } from './compile.ts';
import { type Decoded, type Encodable, int16, int32, string, type Table } from './fields.ts';
import type { Reader } from './reader.ts';
import { byteLengthOf, Writer } from './writer.ts';

export interface ApiTables<Request extends Table, Response extends Table> {
  name: string;
  key: number;
  /** These are the first and the last version that the broker advertises. */
  versions: readonly [first: number, last: number];
  /** This is the first flexible version, if the API has one. */
  flexibleSince?: number;
  request: Request;
  response: Response;
}

/** A handler receives a `RequestOf` its API, and returns a `ResponseOf` it. */
export type RequestOf<A extends { request: Table }> = Decoded<A['request']>;
export type ResponseOf<A extends { response: Table }> = Encodable<A['response']>;

/** Each frame starts with its length, which does not count these bytes. */
export const LENGTH_BYTES = 4;
const API_VERSIONS_KEY = 18;

/** Every version of every request starts with these fields. */
const REQUEST_HEADER = { key: int16, version: int16, correlationId: int32, clientId: string.nullable() };
export type RequestHeader = Decoded<typeof REQUEST_HEADER>;

const HEADER = compileTable(REQUEST_HEADER, { number: 0, isFlexible: false });
/** In a flexible version, a header ends with tagged fields, of which Kafka defines none. */
const HEADER_TAGS = compileTable({}, { number: 0, isFlexible: true });

export function readRequestHeader(reader: Reader): RequestHeader {
  return HEADER.read(reader) as RequestHeader;
}

/** One of Kafka's APIs. It owns the codecs that its tables compile to, each of which is made when it is first needed. */
export class KafkaApi<Request extends Table = Table, Response extends Table = Table> {
  readonly name: string;
  readonly key: number;
  readonly versions: readonly [first: number, last: number];
  readonly flexibleSince: number;
  readonly request: Request;
  readonly response: Response;
  readonly #codecs = { request: [] as Codec[], response: [] as Codec[] };

  constructor(tables: ApiTables<Request, Response>) {
    this.name = tables.name;
    this.key = tables.key;
    this.versions = tables.versions;
    this.flexibleSince = tables.flexibleSince ?? Number.POSITIVE_INFINITY;
    this.request = tables.request;
    this.response = tables.response;
  }

  supports(version: number): boolean {
    return version >= this.versions[0] && version <= this.versions[1];
  }

  /** Reads what follows `readRequestHeader`. Like Kafka, it ignores any bytes after the last field. */
  readRequest(reader: Reader, version: number): Decoded<Request> {
    if (version >= this.flexibleSince) HEADER_TAGS.read(reader);
    return this.#codec('request', version).read(reader) as Decoded<Request>;
  }

  /** Returns the parts of a whole frame, which may share memory with the response. */
  encodeResponse(version: number, correlationId: number, response: Encodable<Response>): Buffer[] {
    return frameOf((writer) => {
      writer.int32(correlationId);
      if (this.#hasResponseTags(version)) HEADER_TAGS.write(writer, {});
      this.#codec('response', version).write(writer, response);
    });
  }

  encodeRequest(header: Omit<RequestHeader, 'key'>, request: Encodable<Request>): Buffer[] {
    return frameOf((writer) => {
      HEADER.write(writer, { ...header, key: this.key });
      if (header.version >= this.flexibleSince) HEADER_TAGS.write(writer, {});
      this.#codec('request', header.version).write(writer, request);
    });
  }

  /** Reads what follows the correlation id. */
  readResponse(reader: Reader, version: number): Decoded<Response> {
    if (this.#hasResponseTags(version)) HEADER_TAGS.read(reader);
    return this.#codec('response', version).read(reader) as Decoded<Response>;
  }

  /** A client must be able to read the header of ApiVersions before it knows the broker's versions. */
  #hasResponseTags(version: number): boolean {
    return version >= this.flexibleSince && this.key !== API_VERSIONS_KEY;
  }

  #codec(side: 'request' | 'response', version: number): Codec {
    const codecs = this.#codecs[side];
    codecs[version] ??= compileTable(this[side], {
      number: version,
      isFlexible: version >= this.flexibleSince,
    });
    return codecs[version];
  }
}

function frameOf(write: (writer: Writer) => void): Buffer[] {
  const writer = new Writer();
  writer.int32(0);
  write(writer);
  const parts = writer.finish();
  parts[0]?.writeInt32BE(byteLengthOf(parts) - LENGTH_BYTES);
  return parts;
}
