import { useEffect, useState } from 'preact/hooks';

export interface Loaded<T> {
  /** The last answer, which a later failure leaves in place. */
  value?: T;
  error?: string;
}

export const POLL_MS = 2000;

/** Loads anew whenever `key` changes. With `pauseMs` it also polls, while the page can be seen. */
export function useLoaded<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  pauseMs?: (last: T | undefined) => number,
): Loaded<T> {
  const [state, setState] = useState<Loaded<T> & { key: string }>({ key });
  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    let timer: number | undefined;
    let last: Loaded<T> = {};
    const whenVisible = (): void => {
      if (!document.hidden) void run();
      else document.addEventListener('visibilitychange', run, { once: true, signal });
    };
    const run = async (): Promise<void> => {
      last = await load(signal).then(
        (value) => ({ value }),
        (error: Error) => ({ value: last.value, error: error.message }),
      );
      if (signal.aborted) return;
      setState({ key, ...last });
      if (pauseMs) timer = window.setTimeout(whenVisible, pauseMs(last.value));
    };
    void run();
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [key]);
  return state.key === key ? state : {};
}

export interface Action<T> extends Loaded<T> {
  isBusy: boolean;
  run(work: () => Promise<T>): void;
  reset(): void;
}

/** Something that a click starts. A click while it runs does nothing. */
export function useAction<T>(): Action<T> {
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
