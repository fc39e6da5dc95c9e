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

/** These are numbers of fields in proc_pid_stat(5). */
const USER_TICKS = 14;
const SYSTEM_TICKS = 15;
const START_TICKS = 22;

function readProc(pid: number, file: string): string {
  if (process.platform !== 'linux') throw new Unavailable('reads /proc, which only Linux has');
  return readFileSync(`/proc/${pid}/${file}`, 'utf8');
}

function statOf(pid: number): (field: number) => number {
  // The second field is the name, which may hold spaces.
  const fromThird = readProc(pid, 'stat').split(') ').at(-1)?.split(' ') ?? [];
  return (field) => Number(fromThird[field - 3]);
}

export function usageOf(pid: number): ProcessUsage {
  const status = readProc(pid, 'status');
  const megabytes = (field: string): number =>
    (Number(new RegExp(`${field}:\\s+(\\d+) kB`).exec(status)?.[1]) * 1024) / 1e6;
  const stat = statOf(pid);
  return {
    residentMb: megabytes('VmRSS'),
    peakResidentMb: megabytes('VmHWM'),
    cpuMs: (stat(USER_TICKS) + stat(SYSTEM_TICKS)) * TICK_MS,
    openFiles: readdirSync(`/proc/${pid}/fd`).length,
  };
}

export function totalUsage(pids: number[], field: keyof ProcessUsage): number {
  return pids.reduce((sum, pid) => sum + usageOf(pid)[field], 0);
}

/** Returns how long ago the first of these processes was started. */
export function msSinceStart(pids: number[]): number {
  const startTicks = Math.min(...pids.map((pid) => statOf(pid)(START_TICKS)));
  return process.uptime() * 1000 - (startTicks - statOf(process.pid)(START_TICKS)) * TICK_MS;
}

/** Returns a function that gives the CPU time that these processes have used since, for a million messages. */
export function startCpuMeter(pids: number[] = []): (messages: number) => Record<string, number> {
  if (pids.length === 0) return () => ({});
  const beforeMs = totalUsage(pids, 'cpuMs');
  return (messages) => ({ cpuMsPerMillion: ((totalUsage(pids, 'cpuMs') - beforeMs) * 1e6) / messages });
}
