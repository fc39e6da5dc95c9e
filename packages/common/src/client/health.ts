import type { Partition } from '../protocol/index.ts';

export interface HealthProblem {
  topic?: string;
  partition?: Partition;
  reason: string;
}

export interface Health {
  ok: boolean;
  problems: HealthProblem[];
}

export function healthOf(problems: HealthProblem[]): Health {
  return { ok: problems.length === 0, problems };
}
