import { PULSE_MS, type Pulse } from '@metaq/common/protocol';

/** The cluster's pulses, from those of its leaders: traffic adds up, and latency is the slowest one's. */
export function mergePulses(leaders: readonly (readonly Pulse[])[]): Pulse[] {
  const merged = new Map<number, Pulse>();
  for (const pulse of leaders.flat()) {
    const other = merged.get(pulse.atMs);
    merged.set(pulse.atMs, other ? combine(other, pulse) : pulse);
  }
  // A pulse that some leader has yet to take would show as a drop. One whose clock is far behind is not waited for.
  const ends = leaders.flatMap((pulses) => pulses.at(-1)?.atMs ?? []);
  const endMs = Math.max(Math.min(...ends), Math.max(...ends) - 5 * PULSE_MS);
  return [...merged.values()].filter(({ atMs }) => atMs <= endMs).sort((a, b) => a.atMs - b.atMs);
}

function combine(a: Pulse, b: Pulse): Pulse {
  return {
    atMs: a.atMs,
    messagesIn: a.messagesIn + b.messagesIn,
    bytesIn: a.bytesIn + b.bytesIn,
    messagesOut: a.messagesOut + b.messagesOut,
    bytesOut: a.bytesOut + b.bytesOut,
    acknowledgeP50Ms: slower(a.acknowledgeP50Ms, b.acknowledgeP50Ms),
    acknowledgeP99Ms: slower(a.acknowledgeP99Ms, b.acknowledgeP99Ms),
    syncP99Ms: slower(a.syncP99Ms, b.syncP99Ms),
  };
}

function slower(aMs: number | null, bMs: number | null): number | null {
  return aMs === null ? bMs : Math.max(aMs, bMs ?? 0);
}
