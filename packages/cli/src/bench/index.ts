import { MetaqError, MIB } from '@metaq/common/protocol';
import { print } from '../terminal.ts';
import { type BenchPlan, measureCluster } from './measure-cluster.ts';
import { describeMeasurements } from './report.ts';

/** Each default is also limited in bytes, so that large messages do not fill a disk or the producer's buffer. */
const DEFAULTS = {
  count: { most: 2_000_000, bytes: 500e6 },
  window: { most: 6000, bytes: 32e6 },
  rate: { most: 10_000, bytes: 20e6 },
};

/** This is half of a producer's buffer. It is a limit because all payloads in the window are allocated up front. */
const MAX_WINDOW_BYTES = 128 * MIB;

type BenchOptions = Omit<BenchPlan, keyof typeof DEFAULTS> & Partial<BenchPlan> & { json?: boolean };

export async function bench(options: BenchOptions): Promise<void> {
  const chosen = (name: keyof typeof DEFAULTS): number =>
    options[name] ?? Math.min(DEFAULTS[name].most, Math.ceil(DEFAULTS[name].bytes / options.size));
  const plan = { ...options, count: chosen('count'), window: chosen('window'), rate: chosen('rate') };
  if (plan.batch > plan.window)
    throw new MetaqError('INVALID_OPTION', `--batch is over the --window of ${plan.window}. Raise --window.`);
  if (Math.min(plan.window, plan.count) * plan.size > MAX_WINDOW_BYTES) {
    const limit = `${MAX_WINDOW_BYTES / MIB} MiB`;
    throw new MetaqError('INVALID_OPTION', `--window times --size is over ${limit}. Lower either of them.`);
  }
  const measurements = await measureCluster(plan);
  print(options.json ? JSON.stringify(measurements) : describeMeasurements(measurements));
}
