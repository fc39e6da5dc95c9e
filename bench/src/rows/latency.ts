import { checkRatio } from '../lab/check.ts';
import { metaq } from '../systems/metaq.ts';
import { redis } from '../systems/redis.ts';
import { GB, P99, type Row } from './row.ts';

const WINDOW = 100_000;

function latencyRow(name: string, perSecond: number): Row {
  const title = `Send to handler, p99, at ${perSecond.toLocaleString('en')} a second`;
  return {
    name,
    title,
    diskBytes: GB,
    async measure(lab) {
      const trial = {
        job: { name: 'deliveryLatency', size: 100, perSecond },
        seconds: 2 * lab.settings.seconds,
      } as const;
      const ours = lab.contender(metaq(), { ...trial, tunings: [{ window: WINDOW, batch: 1 }] });
      // Whatever is due goes in one pipeline. A small window makes for fewer and larger ones.
      const tunings = [500, WINDOW].map((window) => ({ window, batch: 500 }));
      const theirs = lab.contender(redis, { ...trial, tunings });
      const figureOf = await lab.race([ours, theirs], P99);
      const medians = [ours, theirs].map((contender) => ({
        ...figureOf(contender, { reading: 'p50Ms', unit: 'ms' }),
        label: `${contender.label}, p50`,
      }));
      return {
        figures: [figureOf(ours), figureOf(theirs), ...medians],
        checks: [checkRatio(title, figureOf(ours), figureOf(theirs), { atMost: 0.5 })],
      };
    },
  };
}

export const latencyRows: Row[] = [latencyRow('latency-20k', 20_000), latencyRow('latency-100k', 100_000)];
