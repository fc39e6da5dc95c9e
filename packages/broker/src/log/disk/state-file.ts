/**
 * A small structure kept in two files, `<name>.0` and `<name>.1`, that are overwritten in place in turn.
 * One of them is always whole, either can be lost, and rewriting them needs no free space.
 *
 *     0  u32  checksum of the rest     8  u32  length of the msgpack that follows the header
 *     4  u32  format version          12  f64  generation
 */
import { dirname } from 'node:path';
import { MetaqError, packPlain, unpackPlain } from '@metaq/common/protocol';
import { crc32 } from '@node-rs/crc32';
import { type Disk, ifMissing, readAll, withFile } from './disk.ts';

/** Of everything in a data folder. */
export const STORAGE_VERSION = 1;

const HEADER_BYTES = 20;

export class StateFile<State> {
  readonly #disk: Disk;
  /** The copy that is older or broken comes first, and is overwritten first. */
  readonly #paths: string[];
  #generation = 0;
  #isLinked = false;

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.#paths = [`${path}.0`, `${path}.1`];
  }

  /** The newest whole copy, if there is one. Call it before the first write. */
  async read(): Promise<State | undefined> {
    const [first, second] = await Promise.all(this.#paths.map((path) => this.#readCopy(path)));
    const firstIsNewer = (first?.generation ?? 0) > (second?.generation ?? 0);
    if (firstIsNewer) this.#paths.reverse();
    const newest = firstIsNewer ? first : second;
    this.#generation = newest?.generation ?? 0;
    return newest?.state;
  }

  /** One at a time. */
  async write(state: State): Promise<void> {
    const bytes = Buffer.concat([Buffer.alloc(HEADER_BYTES), packPlain(state)]);
    bytes.writeUInt32LE(STORAGE_VERSION, 4);
    bytes.writeUInt32LE(bytes.length - HEADER_BYTES, 8);
    bytes.writeDoubleLE(++this.#generation, 12);
    bytes.writeUInt32LE(crc32(bytes.subarray(4)), 0);

    for (const path of [...this.#paths]) {
      await withFile(this.#disk, path, 'write-through', (file) => file.write([bytes], 0));
      if (!this.#isLinked) await this.#disk.syncFolder(dirname(path));
      this.#paths.reverse();
    }
    this.#isLinked = true;
  }

  async #readCopy(path: string): Promise<{ generation: number; state: State } | undefined> {
    const file = await withFile(this.#disk, path, 'existing', readAll).catch(ifMissing(undefined));
    if (!file || file.length < HEADER_BYTES) return undefined;
    const bytes = file.subarray(0, HEADER_BYTES + file.readUInt32LE(8));
    if (crc32(bytes.subarray(4)) !== bytes.readUInt32LE(0)) return undefined;

    const version = bytes.readUInt32LE(4);
    if (version > STORAGE_VERSION) {
      throw new MetaqError(
        'UNSUPPORTED_VERSION',
        `${path} has format version ${version}, and this broker reads up to ${STORAGE_VERSION}. Upgrade metaq.`,
      );
    }
    return { generation: bytes.readDoubleLE(12), state: unpackPlain(bytes.subarray(HEADER_BYTES)) as State };
  }
}
