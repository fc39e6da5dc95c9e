import { statfsSync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { expect, test, vi } from 'vitest';
import { DiskSpaceMeter } from './disk-space.ts';

vi.mock('node:fs/promises', { spy: true });

test.runIf(process.platform === 'linux')(
  'a transfer size of 1 MiB, as on virtiofs, does not inflate the disk',
  async () => {
    const real = statfsSync(tmpdir());
    const expected = { sizeBytes: real.blocks * real.bsize, freeBytes: real.bavail * real.bsize };
    for (const bsize of [real.bsize, 1024 * 1024]) {
      vi.mocked(statfs).mockResolvedValueOnce({ ...real, bsize });
      expect(await new DiskSpaceMeter(tmpdir()).measure()).toEqual(expected);
    }
  },
);
