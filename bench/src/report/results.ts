import { availableParallelism, cpus, release, totalmem, type } from 'node:os';
import type { Absent, Figure } from '../lab/figure.ts';
import type { Outcome } from '../rows/row.ts';

export interface RowResult extends Outcome {
  name: string;
  title: string;
  seconds: number;
  /** Why the row as a whole gave nothing. */
  absent?: Absent;
}

/** All of one run, as results.json holds it. The tables and the chart are made from this alone. */
export interface Results {
  command: string;
  date: string;
  machine: string;
  /** A quick run shows that rows work. Its figures mean little. */
  quick: boolean;
  rows: RowResult[];
}

export function describeMachine(): string {
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB of memory`;
  const kernel = `${type()} ${release().split('-')[0]}`;
  return `${availableParallelism()} cores (${cpus()[0]?.model}), ${memory}, ${kernel}, Node ${process.versions.node}`;
}

export function absencesOf({ absent, figures = [], checks }: RowResult): Absent[] {
  const all: (Figure | undefined)[] = [
    absent,
    ...figures,
    ...checks.flatMap((check) => [check.figure, check.baseline]),
  ];
  return [...new Set(all)].filter((figure) => figure !== undefined && 'absent' in figure);
}
