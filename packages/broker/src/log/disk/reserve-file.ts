import { randomBytes } from 'node:crypto';
import { KIB } from '@metaq/common/protocol';
import { type Disk, ifMissing, withFile } from './disk.ts';

const CHUNK_BYTES = 256 * KIB;

/** A reserve file only occupies disk space, so that other programs cannot take that space. Calls must not overlap. */
export class DiskReserveFile {
  bytes = 0;
  readonly #disk: Disk;
  readonly #path: string;

  constructor(disk: Disk, path: string) {
    this.#disk = disk;
    this.#path = path;
  }

  /** Reads the size of the file that an earlier run of the broker has left. */
  async load(): Promise<void> {
    this.bytes = await withFile(this.#disk, this.#path, 'existing', (file) => file.size()).catch(
      ifMissing(0),
    );
  }

  /** The file grows in whole chunks, and so may stay a little smaller than `bytes`. */
  async growTo(bytes: number): Promise<void> {
    if (this.bytes + CHUNK_BYTES > bytes) return;
    // The content is random, because zeros would take no space on a file system that compresses.
    const chunk = randomBytes(CHUNK_BYTES);
    await withFile(this.#disk, this.#path, 'create', async (file) => {
      try {
        for (let at = this.bytes; at + CHUNK_BYTES <= bytes; at += CHUNK_BYTES) await file.write([chunk], at);
        await file.sync();
      } finally {
        this.bytes = await file.size();
      }
    });
  }

  async shrinkBy(bytes: number): Promise<void> {
    this.bytes = Math.max(0, this.bytes - bytes);
    await withFile(this.#disk, this.#path, 'existing', (file) => file.truncate(this.bytes)).catch(
      ifMissing(undefined),
    );
  }
}
