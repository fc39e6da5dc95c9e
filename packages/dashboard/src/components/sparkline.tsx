import type { VNode } from 'preact';
import type { Tone } from './status.tsx';

const WIDTH = 88;
const HEIGHT = 22;

interface SparklineProps {
  points: [atMs: number, value: number | null][];
  /** The top of the chart stands for at least this value, so that small values look small. */
  scale: number;
  tone: Tone;
}

/** Draws a tiny chart of a value over time, on an axis that starts at zero. */
export function Sparkline({ points, scale, tone }: SparklineProps): VNode {
  const known = points.filter((point): point is [number, number] => point[1] !== null);
  const [startMs = 0] = known[0] ?? [];
  const [endMs = 0] = known.at(-1) ?? [];
  const top = Math.max(1, scale, ...known.map(([, value]) => value));
  const line = known.map(
    ([atMs, value]) => `${(WIDTH * (atMs - startMs)) / (endMs - startMs || 1)},${HEIGHT * (1 - value / top)}`,
  );
  return (
    <svg class={`sparkline ${tone}`} width={WIDTH} height={HEIGHT} aria-hidden="true">
      {known.length > 1 && <polygon points={`0,${HEIGHT} ${line.join(' ')} ${WIDTH},${HEIGHT}`} />}
      <polyline points={line.join(' ')} />
    </svg>
  );
}
