import { execFile } from 'node:child_process';
import { statfs } from 'node:fs/promises';
import { promisify } from 'node:util';
import type { ReplicaStats } from '@metaq/common/protocol';

type Space = ReplicaStats['disk']['space'];

const USUAL_BLOCK_BYTES = 4096;
/** Linux reports this type for every file system on FUSE, which includes virtiofs. */
const FUSE = 0x6573_5546;

/** Measures the size and the free space of the file system that holds a folder. */
export class DiskSpaceMeter {
  readonly #folder: string;
  #blockBytes: number | undefined;
  #measuring: Promise<Space> | undefined;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Callers share one measurement, because on a hung disk each would block one of the few threads that syncs need. */
  measure(): Promise<Space> {
    this.#measuring ??= this.#measure()
      .catch(() => null)
      .finally(() => {
        this.#measuring = undefined;
      });
    return this.#measuring;
  }

  async #measure(): Promise<Space> {
    const { type, bsize, blocks, bavail } = await statfs(this.#folder);
    const isPlain = process.platform !== 'linux' || (bsize === USUAL_BLOCK_BYTES && type !== FUSE);
    this.#blockBytes ??= isPlain ? bsize : ((await this.#askBlockBytes()) ?? bsize);
    return { sizeBytes: this.#blockBytes * blocks, freeBytes: this.#blockBytes * bavail };
  }

  /**
   * Linux counts blocks in units of `f_frsize`, which Node 20's `statfs` leaves out. Its `bsize` is the preferred size
   * of a transfer, which on virtiofs can be hundreds of times that.
   */
  async #askBlockBytes(): Promise<number | undefined> {
    const answer = await promisify(execFile)('stat', ['-f', '-c', '%S', this.#folder]).catch(() => undefined);
    return Number(answer?.stdout) || undefined;
  }
}
