/**
 * A state file has this layout. Each record of the body is a u32 length followed by that many bytes of msgpack.
 *
 *     0  u32  checksum of bytes 4 to 28     12  f64  generation, which rises with each write
 *     4  u32  format version                20  u32  length of the body
 *     8  u32  length of bytes 20 to 28      24  u32  checksum of the body        28  the body
 *
 * Version 1 has a single msgpack value from byte 20 on, which its length and checksum cover. The first 20 bytes mean
 * the same in every version, so an older broker can tell a newer file from a damaged one.
 */
import { dirname } from 'node:path';
import { MetaqError, packPlain, unpackPlain } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { type Disk, ifMissing, isDiskFull, readAll, withFile } from './disk.ts';

/** This is the format version of the whole data folder. */
export const STORAGE_VERSION = 2;

const PREFIX_BYTES = 20;
const HEADER_BYTES = 28;

/**
 * Stores a value in two files, `<name>.0` and `<name>.1`, which are written in turn. One of them is always whole, and
 * either can be lost. They are overwritten in place, which needs no free space. Calls must not overlap.
 */
export class StateFile<State> {
  readonly #disk: Disk;
  /** The copy that is older or broken comes first, and is overwritten first. */
  readonly #paths: string[];
  readonly #merge: (records: State[]) => State;
  #generation = 0;
  #isLinked = false;
  /** These are the encoded records of the last successful `write`, and of the appends after it. */
  #records: Buffer[] = [];
  /** Describes the body that both copies hold. It is absent before the first write and after a failed one. */
  #body: { bytes: number; checksum: number } | undefined;

  /** `merge` combines a written value with the changes that were appended to it. */
  constructor(disk: Disk, path: string, merge = (records: State[]): State => records[0] as State) {
    this.#disk = disk;
    this.#paths = [`${path}.0`, `${path}.1`];
    this.#merge = merge;
  }

  /** Whether `write` should be used instead of `append`, because the appended changes have outgrown the value. */
  get isDueForRewrite(): boolean {
    return !this.#body || this.#body.bytes > 2 * (this.#records[0] as Buffer).length;
  }

  /** Returns the value of the newest whole copy, if there is one. Call it before the first write. */
  async read(): Promise<State | undefined> {
    const [first, second] = await Promise.all(this.#paths.map((path) => this.#readCopy(path)));
    const firstIsNewer = (first?.generation ?? 0) > (second?.generation ?? 0);
    if (firstIsNewer) this.#paths.reverse();
    const newest = firstIsNewer ? first : second;
    this.#generation = newest?.generation ?? 0;
    return newest && this.#merge(newest.values as State[]);
  }

  async write(state: State): Promise<void> {
    this.#records = [await this.#store(state, { bytes: 0, checksum: 0 })];
  }

  /** Appends a change to the written value. If the files cannot grow, it overwrites them with the merged value. */
  async append(change: State): Promise<void> {
    try {
      if (this.#body) return void this.#records.push(await this.#store(change, this.#body));
    } catch (error) {
      if (!isDiskFull(error)) throw error;
    }
    await this.write(this.#merge([...(decodeRecords(Buffer.concat(this.#records)) as State[]), change]));
  }

  /** Writes a record to both copies, after the part of the body that is `kept`. Returns the encoded record. */
  async #store(value: State, kept: { bytes: number; checksum: number }): Promise<Buffer> {
    const bytes = Buffer.concat([Buffer.alloc(HEADER_BYTES + 4), packPlain(value)]);
    const [header, record] = [bytes.subarray(0, HEADER_BYTES), bytes.subarray(HEADER_BYTES)];
    record.writeUInt32LE(record.length - 4);
    const body = { bytes: kept.bytes + record.length, checksum: crc32(record, kept.checksum) };
    header.writeUInt32LE(STORAGE_VERSION, 4);
    header.writeUInt32LE(HEADER_BYTES - PREFIX_BYTES, 8);
    header.writeDoubleLE(++this.#generation, 12);
    header.writeUInt32LE(body.bytes, 20);
    header.writeUInt32LE(body.checksum, 24);
    header.writeUInt32LE(crc32(header.subarray(4)), 0);

    this.#body = undefined;
    for (const path of [...this.#paths]) {
      await withFile(this.#disk, path, 'write-through', async (file) => {
        // An appended record counts only once the header covers it.
        if (kept.bytes > 0) await file.write([record], HEADER_BYTES + kept.bytes);
        await file.write([kept.bytes > 0 ? header : bytes], 0);
      });
      if (!this.#isLinked) await this.#disk.syncFolder(dirname(path));
      this.#paths.reverse();
    }
    this.#isLinked = true;
    this.#body = body;
    return record;
  }

  async #readCopy(path: string): Promise<{ generation: number; values: unknown[] } | undefined> {
    const file = await withFile(this.#disk, path, 'existing', readAll).catch(ifMissing(undefined));
    if (!file || file.length < PREFIX_BYTES) return undefined;
    const header = file.subarray(0, PREFIX_BYTES + file.readUInt32LE(8));
    if (crc32(header.subarray(4)) !== header.readUInt32LE(0)) return undefined;

    const [version, generation] = [header.readUInt32LE(4), header.readDoubleLE(12)];
    if (version > STORAGE_VERSION) {
      throw new MetaqError(
        'UNSUPPORTED_VERSION',
        `${path} has format version ${version}, and this broker reads up to ${STORAGE_VERSION}. Upgrade metaq.`,
      );
    }
    if (version === 1) return { generation, values: [unpackPlain(header.subarray(PREFIX_BYTES))] };
    const body = file.subarray(HEADER_BYTES, HEADER_BYTES + header.readUInt32LE(20));
    return crc32(body) === header.readUInt32LE(24) ? { generation, values: decodeRecords(body) } : undefined;
  }
}

function decodeRecords(body: Buffer): unknown[] {
  const values: unknown[] = [];
  for (let at = 0; at < body.length; at += 4 + body.readUInt32LE(at))
    values.push(unpackPlain(body.subarray(at + 4, at + 4 + body.readUInt32LE(at))));
  return values;
}
