export type Unit = 'msg/s' | 'lines/s' | 'ms' | 'ms per million' | 'MB' | '%' | 'files';

export interface Measured {
  label: string;
  unit: Unit;
  median: number;
  samples: number[];
  /** The settings that it did best with, or whatever else a reader needs. */
  note?: string;
}

export interface Absent {
  label: string;
  absent: 'left out' | 'missing' | 'failed';
  reason: string;
}

export type Figure = Measured | Absent;

export function isMeasured(figure: Figure | undefined): figure is Measured {
  return figure !== undefined && 'median' in figure;
}

export function medianOf(samples: number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? Number.NaN) + (sorted[Math.ceil(middle)] ?? Number.NaN)) / 2;
}

export function measured(label: string, unit: Unit, samples: number[], note?: string): Measured {
  return { label, unit, median: medianOf(samples), samples, note };
}

/** The best of the figures that could be measured: the shortest time, or else the highest. */
export function best(figures: Figure[]): Measured | undefined {
  const ascending = figures.filter(isMeasured).toSorted((a, b) => a.median - b.median);
  return ascending.at(ascending[0]?.unit === 'ms' ? 0 : -1);
}
