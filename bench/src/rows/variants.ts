// Rows that hold metaq against itself: the same work, with one thing made harder.
import type { Usage } from '../client/driver.ts';
import { type Check, checkRatio } from '../lab/check.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender, Metric, Standings } from '../lab/race.ts';
import { metaq } from '../systems/metaq.ts';
import { SYNC_DELAY_MS } from '../systems/sync-delay.ts';
import type { System } from '../systems/system.ts';
import { CONSUMED, GB, HOLDS, PRODUCED, type Row } from './row.ts';

const SIZE = 100;
const TUNINGS = [10_000, 50_000].map((window) => ({ window, batch: 1 }));

export function variant(lab: Lab, system: System, label = system.label, usage: Usage = {}): Contender {
  const job = { name: 'produce', size: SIZE, maxBytes: lab.scaled(0.3 * GB) } as const;
  return lab.contender(system, { label, job, usage, tunings: TUNINGS });
}

export function checksAgainst(
  baseline: Contender,
  figureOf: Standings,
): (contender: Contender, atLeast: number, metrics?: Metric[]) => Check[] {
  return (contender, atLeast, metrics = [PRODUCED, CONSUMED]) =>
    metrics.map((metric) => {
      const work = `${metric === PRODUCED ? 'Produce' : 'Consume'} with ${contender.label}`;
      return checkRatio(work, figureOf(contender, metric), figureOf(baseline, metric), { atLeast });
    });
}

const shapes: Row = {
  name: 'shapes',
  title: 'Keys, headers, object values and async handlers',
  diskBytes: 10 * GB,
  async measure(lab) {
    const broker = metaq();
    const plain = variant(lab, broker, 'plain bytes');
    const richer = [
      variant(lab, broker, 'keys', { shape: 'keys' }),
      variant(lab, broker, 'headers', { shape: 'headers' }),
      variant(lab, broker, 'object values', { shape: 'objects' }),
    ];
    const awaited = variant(lab, broker, 'an async handler', { shape: 'async-handler' });
    const check = checksAgainst(plain, await lab.race([plain, ...richer, awaited], PRODUCED));
    return { checks: [...richer.flatMap((shape) => check(shape, 0.6)), ...check(awaited, 0.6, [CONSUMED])] };
  },
};

const partitions: Row = {
  name: 'partitions',
  title: 'Many partitions',
  diskBytes: 6 * GB,
  async measure(lab) {
    const withPartitions = (partitions: number): Contender => {
      const contender = variant(
        lab,
        metaq({ partitions, label: `${partitions.toLocaleString('en')} partitions` }),
      );
      // Long enough for each to write, and then read, the same number of messages.
      return { ...contender, trial: (tuning, seconds) => contender.trial(tuning, 6 * seconds) };
    };
    const [few, some, many] = [withPartitions(4), withPartitions(64), withPartitions(1000)];
    const check = checksAgainst(few, await lab.race([few, some, many], PRODUCED));
    return { checks: [...check(some, 0.8), ...check(many, 0.4)] };
  },
};

const slowSyncs: Row = {
  name: 'slow-syncs',
  title: 'Slowed syncs',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq({
      partitions: 64,
      slowSyncs: true,
      label: `syncs ${SYNC_DELAY_MS} ms slower, 64 partitions`,
    });
    // One message reaches one file and a batch reaches all of them, and the broker may sync these differently.
    for (const batch of [1, 64]) {
      const job = { name: 'fastestAcknowledgement', size: SIZE, calls: 200 } as const;
      const { fastestMs = 0 } = await lab.run(broker, { job, tuning: { window: batch, batch } });
      if (fastestMs < SYNC_DELAY_MS) {
        throw new Error(
          `An acknowledgement came after ${fastestMs.toFixed(2)} ms, so no delayed sync preceded it.`,
        );
      }
    }
    const [usual, slowed] = [
      variant(lab, metaq({ partitions: 64, label: 'unslowed' })),
      variant(lab, broker),
    ];
    return {
      checks: checksAgainst(usual, await lab.race([usual, slowed], PRODUCED))(slowed, 0.6, [PRODUCED]),
    };
  },
};

const connections: Row = {
  name: 'connections',
  title: 'Many connections',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq();
    const one = variant(lab, broker, '1 connection');
    const many = variant(lab, broker, '500 connections', { producers: 500 });
    return { checks: checksAgainst(one, await lab.race([one, many], PRODUCED))(many, HOLDS, [PRODUCED]) };
  },
};

export const variantRows: Row[] = [shapes, partitions, slowSyncs, connections];
