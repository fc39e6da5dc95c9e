import type { Tuning } from '../load.ts';
import * as delays from './delay-jobs.ts';
import * as delivery from './delivery-jobs.ts';
import type { DriverName, Usage } from './driver.ts';
import * as group from './group-jobs.ts';
import * as http from './http-jobs.ts';
import * as latency from './latency-jobs.ts';
import * as rebalance from './rebalance-job.ts';
import * as throughput from './throughput-jobs.ts';

/** All that a client process can be asked to do. */
export const JOBS = { ...throughput, ...latency, ...rebalance, ...group, ...delivery, ...delays, ...http };

type Jobs = typeof JOBS;

export type Job = { [Name in keyof Jobs]: { name: Name } & Parameters<Jobs[Name]>[1] }[keyof Jobs];

export interface Order {
  driver: DriverName;
  address: string;
  usage: Usage;
  topic: string;
  tuning: Tuning;
  seconds: number;
  job: Job;
}
