import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { clock } from '../format.ts';
import { total } from './figures.tsx';
import { Card } from './layout.tsx';

export interface Line {
  label: string;
  values: (number | null)[];
}

interface ChartProps {
  title: string;
  timesMs: number[];
  /** The time by the broker's clock. A chart without points ends there. */
  nowMs: number;
  /** Tells for each time whether its values leave out a broker. The chart shades those times. */
  partial?: boolean[];
  /** A chart has at most three lines, and their number must not change between renders. */
  lines: Line[];
  format(value: number | null | undefined): string;
  /** Makes the value axis step in powers of two. */
  isBinary?: boolean;
}

const HEIGHT = 150;
const MIN_SPAN_MS = 30_000;
const BINARY_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);

/** Draws a line chart over time. Its legend shows the latest values, or those under the pointer. */
export function Chart(props: ChartProps): VNode {
  const { title, timesMs, partial = [], lines, format } = props;
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  const [pointed, setPointed] = useState<number | null>(null);

  useEffect(() => {
    const element = frame.current as HTMLDivElement;
    const options = optionsOf(element, () => latest.current, setPointed);
    const chart = new uPlot(options, [[], ...lines.map(() => [])], element);
    const resizing = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    resizing.observe(element);
    plot.current = chart;
    return () => {
      resizing.disconnect();
      chart.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData([timesMs, ...lines.map(({ values }) => values)]), [timesMs, lines]);

  const pointedMs = pointed === null ? undefined : timesMs[pointed];
  const legend = (
    <ul class="legend">
      {lines.map(({ label, values }, index) => (
        <li key={label} class={`line-${index}`}>
          {label} <b>{total(format(values.at(pointed ?? -1)), partial.at(pointed ?? -1))}</b>
        </li>
      ))}
    </ul>
  );
  return (
    <Card title={pointedMs ? clock(pointedMs) : title} aside={legend}>
      <div class="chart" ref={frame} role="img" aria-label={`${title} over time`} />
      {partial.includes(true, 1) && <small class="caption">Shaded times leave out a broker.</small>}
    </Card>
  );
}

function optionsOf(
  element: HTMLElement,
  latestProps: () => ChartProps,
  onPoint: (index: number | null) => void,
): uPlot.Options {
  const { lines, format, isBinary } = latestProps();
  // A canvas cannot use CSS variables, so each colour is resolved for the current theme when it is drawn.
  const colour =
    (name: string, opacity = 1) =>
    (): string => {
      element.style.color = `var(--${name})`;
      return getComputedStyle(element).color.replace(')', `, ${opacity})`);
    };
  const font = `11px ${getComputedStyle(element).fontFamily}`;
  const axis: uPlot.Axis = { stroke: colour('faint'), font, ticks: { show: false } };
  return {
    width: element.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [8, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    hooks: {
      setCursor: [({ cursor }) => onPoint(cursor.idx ?? null)],
      drawAxes: [(chart) => shade(chart, latestProps().partial ?? [], colour('faint', 0.18)())],
    },
    scales: {
      x: { range: (chart) => timeRange(chart, latestProps().nowMs) },
      y: { range: (_, __, max) => [0, max > 0 ? 1.15 * max : 1] },
    },
    axes: [
      { ...axis, size: 26, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
      {
        ...axis,
        size: 66,
        space: 24,
        grid: { stroke: colour('rule'), width: 1 },
        values: (_, ticks) => ticks.map(format),
        ...(isBinary && { incrs: BINARY_STEPS }),
      },
    ],
    series: [
      {},
      ...lines.map((_, index) => ({
        stroke: colour(`line-${index}`),
        fill: colour(`line-${index}`, 0.07),
        width: 1.5,
        points: { show: true, size: 3, filter: lonePoints },
      })),
    ],
  };
}

/** The time axis ends at the last point. For a single point, uPlot's own range would extend into the future. */
function timeRange({ data: [timesMs] }: uPlot, nowMs: number): uPlot.Range.MinMax {
  const endMs = timesMs[timesMs.length - 1] ?? nowMs;
  return [Math.min(timesMs[0] ?? endMs, endMs - MIN_SPAN_MS), endMs];
}

/** Shades the interval before each marked time. */
function shade(chart: uPlot, marks: readonly boolean[], fill: string): void {
  const { ctx, bbox, data } = chart;
  const xs = Array.from(data[0], (atMs) => Math.round(chart.valToPos(atMs, 'x', true)));
  ctx.save();
  ctx.fillStyle = fill;
  for (const [index, x] of xs.entries()) {
    const left = xs[index - 1] ?? x;
    if (marks[index]) ctx.fillRect(left, bbox.top, x - left, bbox.height);
  }
  ctx.restore();
}

/** Returns the points that have a gap on both sides, which no line would show. */
function lonePoints({ data }: uPlot, series: number): number[] {
  const values = Array.from(data[series] ?? []);
  const isGap = (index: number): boolean => typeof values[index] !== 'number';
  return [...values.keys()].filter((index) => !isGap(index) && isGap(index - 1) && isGap(index + 1));
}
