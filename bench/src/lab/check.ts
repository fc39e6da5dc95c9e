import { type Figure, isMeasured } from './figure.ts';

export type Bound = { atLeast: number } | { atMost: number };

/** One line of the targets table. */
export interface Check {
  work: string;
  figure: Figure;
  /** With `relative`, the bound is on the ratio to `baseline`. Otherwise it is on the figure itself. */
  relative: boolean;
  bound: Bound;
  baseline?: Figure;
  ratio?: number;
  verdict: 'met' | 'short' | 'not measured';
}

function verdictOn(value: number | undefined, bound: Bound): Check['verdict'] {
  if (value === undefined) return 'not measured';
  return ('atLeast' in bound ? value >= bound.atLeast : value <= bound.atMost) ? 'met' : 'short';
}

export function checkRatio(work: string, figure: Figure, baseline: Figure | undefined, bound: Bound): Check {
  const ratio = isMeasured(figure) && isMeasured(baseline) ? figure.median / baseline.median : undefined;
  return { work, figure, relative: true, bound, baseline, ratio, verdict: verdictOn(ratio, bound) };
}

export function checkValue(work: string, figure: Figure, bound: Bound): Check {
  const value = isMeasured(figure) ? figure.median : undefined;
  const limit = 'atLeast' in bound ? bound.atLeast : bound.atMost;
  const ratio = value === undefined ? undefined : value / limit;
  return { work, figure, relative: false, bound, ratio, verdict: verdictOn(value, bound) };
}
