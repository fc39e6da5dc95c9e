/**
 * An archived segment stays in its folder, as `<offset>.arc`, or as `<offset>.arc.gz` when compressed. One that the
 * disk has no room to compress as a whole is `<offset>.arc.split`, while it is turned into several smaller archives.
 */
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { MIB } from '@metaq/common/protocol';
import { Batch, MIN_BATCH_BYTES, stampedLengthAt } from '@metaq/common/records';
import { type Disk, type DiskFile, isDiskFull, withFile } from '../disk/disk.ts';
import type { DiskSpaceGuard } from '../disk-space-guard.ts';
import { fileStemOf } from '../segment/segment.ts';

const CHUNK_BYTES = 4 * MIB;
const PIECE_BYTES = MIB;

/** A piece is the part of an archive from `position` to its end. It is compressed into the file at `path`. */
interface ArchivePiece {
  position: number;
  path: string;
}

/** Compresses the archives in a partition's folder, including those that a crash or a full disk left half done. */
export async function compressArchives(disk: Disk, folder: string, freeSpace: DiskSpaceGuard): Promise<void> {
  for (const name of (await disk.list(folder)) ?? []) {
    const path = join(folder, name);
    if (name.endsWith('.arc.split')) await compressInPieces(disk, path, freeSpace);
    if (!name.endsWith('.arc') || (await compressWhole(disk, path, freeSpace))) continue;
    await disk.rename(path, `${path}.split`);
    await disk.syncFolder(folder);
    await compressInPieces(disk, `${path}.split`, freeSpace);
  }
}

/** Compresses an archive into one file. Resolves to false if the disk has no room for that. */
async function compressWhole(disk: Disk, path: string, freeSpace: DiskSpaceGuard): Promise<boolean> {
  await freeSpace.review();
  try {
    const hasRoom = await withFile(disk, path, 'existing', async (source) => {
      if ((await source.size()) > freeSpace.spareBytes) return false;
      await compress(disk, source, { position: 0, path: `${path}.gz` });
      return true;
    });
    if (hasRoom) await disk.remove(path);
    return hasRoom;
  } catch (error) {
    if (isDiskFull(error)) return false;
    throw error;
  }
}

/**
 * Works from the archive's end, so that each piece frees room for the next. After a crash, the same piece is written
 * again.
 */
async function compressInPieces(disk: Disk, path: string, freeSpace: DiskSpaceGuard): Promise<void> {
  await withFile(disk, path, 'existing', async (source) => {
    if ((await source.size()) === 0) return;
    for (const piece of (await piecesOf(source, path)).reverse()) {
      const write = (): Promise<void> =>
        compress(disk, source, piece).catch(async (error) => {
          if (!isDiskFull(error) || !(await freeSpace.useReserve())) throw error;
          return write();
        });
      await write();
      await source.truncate(piece.position);
      await source.sync();
    }
  });
  await disk.remove(path);
}

/** Splits an archive into pieces that are named for their first batch's offset. Everything after damage is one piece. */
async function piecesOf(source: DiskFile, path: string): Promise<ArchivePiece[]> {
  const pieces = [{ position: 0, path: path.replace(/\.split$/, '.gz') }];
  const chunk = Buffer.allocUnsafe(PIECE_BYTES);
  for (let position = 0; ; ) {
    const bytes = chunk.subarray(0, await source.read(chunk, position));
    const lengthAt = (at: number): number | undefined =>
      at + MIN_BATCH_BYTES <= bytes.length ? stampedLengthAt(bytes, at) : undefined;
    let at = 0;
    for (let length = lengthAt(0); length !== undefined; length = lengthAt(at)) at += length;
    if (at === 0) return pieces;
    if (position > 0)
      pieces.push({ position, path: `${fileStemOf(dirname(path), new Batch(bytes).baseOffset)}.arc.gz` });
    position += at;
  }
}

/** The piece is durable once this resolves. A gzip file may have many members, so each chunk becomes one member. */
async function compress(disk: Disk, source: DiskFile, piece: ArchivePiece): Promise<void> {
  const draft = `${piece.path}.part`;
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  try {
    await withFile(disk, draft, 'create', async (target) => {
      let written = 0;
      for (let { position } = piece; ; position += CHUNK_BYTES) {
        const length = await source.read(chunk, position);
        const member = await promisify(gzip)(chunk.subarray(0, length));
        await target.write([member], written);
        written += member.length;
        if (length < CHUNK_BYTES) break;
      }
      await target.truncate(written);
      await target.sync();
    });
    await disk.rename(draft, piece.path);
  } finally {
    await disk.remove(draft);
  }
  await disk.syncFolder(dirname(piece.path));
}
