import { readdirSync, readFileSync } from 'node:fs';
import { Unavailable } from '../lab/workspace.ts';

export interface ProcessUsage {
  residentMb: number;
  peakResidentMb: number;
  cpuMs: number;
  openFiles: number;
}

/** Linux counts CPU time for user programs in hundredths of a second. */
const TICK_MS = 10;

export function usageOf(pid: number): ProcessUsage {
  if (process.platform !== 'linux') throw new Unavailable('reads /proc, which only Linux has');
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const megabytes = (field: string): number =>
    (Number(new RegExp(`${field}:\\s+(\\d+) kB`).exec(status)?.[1]) * 1024) / 1e6;
  // Fields 14 and 15 of proc_pid_stat(5), counted from after the name, which may hold spaces.
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1)?.split(' ') ?? [];
  return {
    residentMb: megabytes('VmRSS'),
    peakResidentMb: megabytes('VmHWM'),
    cpuMs: (Number(fields[11]) + Number(fields[12])) * TICK_MS,
    openFiles: readdirSync(`/proc/${pid}/fd`).length,
  };
}
