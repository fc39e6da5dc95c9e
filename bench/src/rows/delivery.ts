import type { Backlog } from '../client/throughput-jobs.ts';
import { type Check, checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender } from '../lab/race.ts';
import { metaq } from '../systems/metaq.ts';
import type { System } from '../systems/system.ts';
import { topicOf } from './backlog.ts';
import { CONSUMED, GB, ONE_AT_A_TIME, type Row } from './row.ts';

const concurrency: Row = {
  name: 'concurrency',
  title: 'A 10 ms handler in one partition, with concurrency 500',
  diskBytes: GB,
  async measure(lab) {
    const count = Math.max(60_000, lab.scaled(200_000));
    const job = { name: 'concurrent', count, handlerMs: 10, concurrency: 500 } as const;
    const consumer = lab.contender(metaq({ partitions: 1 }), { job, tunings: [ONE_AT_A_TIME] });
    const figureOf = await lab.race([consumer], CONSUMED);
    return { checks: [checkValue(this.title, figureOf(consumer, CONSUMED), { atLeast: 40_000 })] };
  },
};

const retries: Row = {
  name: 'retries',
  title: 'Retries and dead letters in one partition, with 1% of messages failing',
  diskBytes: GB,
  async measure(lab) {
    const broker = metaq({ partitions: 1 });
    const count = Math.max(20_000, lab.scaled(200_000));
    const consumer = (label: string, failures: number, concurrency: number): Contender =>
      lab.contender(broker, {
        label: `${label}, concurrency ${concurrency}`,
        job: { name: 'failing', count, failures, attempts: 2, concurrency },
        tunings: [ONE_AT_A_TIME],
      });
    const consumers = [1, 100].flatMap((atOnce) => [
      consumer('1% retried', 1, atOnce),
      consumer('1% dead letters', 2, atOnce),
    ]);
    const figureOf = await lab.race(consumers, CONSUMED);
    const check = (each: Contender): Check =>
      checkValue(`Consume with ${each.label}`, figureOf(each, CONSUMED), { atLeast: 10_000 });
    return { checks: consumers.map(check) };
  },
};

export const deliveryRows: Row[] = [concurrency, retries];

/** For a row that has a large backlog anyway, which was written between these times. */
export async function checkSeek(
  lab: Lab,
  broker: System,
  backlog: Backlog,
  label: string,
  span: { fromMs: number; toMs: number },
): Promise<Check> {
  const trial = {
    job: { name: 'seekByTime', ...span, seeks: 20 },
    tuning: ONE_AT_A_TIME,
    topic: topicOf(backlog),
  } as const;
  const samples: number[] = [];
  while (samples.length < lab.settings.repeats)
    samples.push((await lab.run(broker, trial)).slowestMs as number);
  return checkValue(`Seek by time, ${label}`, measured(label, 'ms', samples, 'the slowest of 20'), {
    atMost: 50,
  });
}
