import type { Staleness } from '@metaq/server/dashboard';
import { useEffect, useState } from 'preact/hooks';
import { isRefusal } from './api.ts';

/** Tells why loaded data is out of date, and when it was last current by the browser's clock. */
export interface Outdated {
  atMs: number;
  reason: string;
}

export interface Loaded<T> {
  /** This is the last answer. It is kept during an outage, and removed after a refusal, such as for a deleted topic. */
  value?: T;
  error?: string;
  /** This is set whenever `value` is out of date. `Freshness` shows it. */
  outdated?: Outdated;
}

export const POLL_MS = 2000;
/** A broker answers a poll within a second, so the last answer is marked as out of date after this long. */
const OVERDUE_MS = 3000;

/**
 * Loads data, and loads it again whenever `key` changes. Unless `pauseMs` is null, it also polls while the tab is
 * visible. An answer may report in its field `stale` that the broker's own data is out of date.
 */
export function useLoaded<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  pauseMs: ((last: T | undefined) => number) | null = () => POLL_MS,
): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { key: string }>({ key });
  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    let timer: number | undefined;
    let last: Loaded<T> = {};
    let answeredAtMs = 0;
    const show = (loaded: Loaded<T>): void => {
      last = loaded;
      if (!signal.aborted) setState({ key, ...loaded });
    };
    const outdate = (reason: string, error = last.error): void => {
      const { value, outdated } = last;
      const atMs = outdated?.atMs ?? answeredAtMs;
      show(value === undefined ? { error } : { value, error, outdated: { atMs, reason } });
    };
    const whenVisible = (): void => {
      if (!document.hidden) return void run();
      outdate('The page asks for nothing while its tab is hidden.');
      document.addEventListener('visibilitychange', run, { once: true, signal });
    };
    const run = async (): Promise<void> => {
      const overdue = (): void => outdate(last.error ?? `The broker at ${location.host} has yet to answer.`);
      timer = window.setTimeout(overdue, OVERDUE_MS);
      try {
        const value = await load(signal);
        answeredAtMs = Date.now();
        show({ value, outdated: outdatedBy((value as { stale?: Staleness | null } | undefined)?.stale) });
      } catch (error) {
        const { message } = error as Error;
        if (isRefusal(error)) show({ error: message });
        else outdate(message, message);
      }
      clearTimeout(timer);
      if (pauseMs && !signal.aborted) timer = window.setTimeout(whenVisible, pauseMs(last.value));
    };
    void run();
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [key]);
  return state.key === key ? state : {};
}

/** The broker reports an age instead of a time, since its clock may differ from the browser's. */
function outdatedBy(stale: Staleness | null | undefined): Outdated | undefined {
  return stale ? { atMs: Date.now() - stale.ageMs, reason: stale.reason } : undefined;
}

export interface AsyncAction<T> extends Loaded<T> {
  isBusy: boolean;
  run(work: () => Promise<T>): void;
  reset(): void;
}

/** Tracks a request that a click starts. Further clicks are ignored while it runs. */
export function useAction<T>(): AsyncAction<T> {
  const [state, setState] = useState<Loaded<T> & { isBusy: boolean }>({ isBusy: false });
  const run = async (work: () => Promise<T>): Promise<void> => {
    if (state.isBusy) return;
    setState({ value: state.value, isBusy: true });
    try {
      setState({ value: await work(), isBusy: false });
    } catch (error) {
      setState({ error: (error as Error).message, isBusy: false });
    }
  };
  return { ...state, run, reset: () => setState({ isBusy: false }) };
}
