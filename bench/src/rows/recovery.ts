import type { Backlog } from '../client/throughput-jobs.ts';
import { checkRatio, checkValue } from '../lab/check.ts';
import { type Measured, measured } from '../lab/figure.ts';
import { newRun } from '../load.ts';
import { metaq } from '../systems/metaq.ts';
import { grow, readBack } from './backlog.ts';
import { checkSeek } from './delivery.ts';
import { GB, KIB, ONE_AT_A_TIME, type Row } from './row.ts';

const restart: Row = {
  name: 'restart',
  title: 'Restart after a kill, and seeking by time',
  diskBytes: 14 * GB,
  async measure(lab) {
    const { createProducer } = await import('metaq');
    const broker = metaq();
    const server = await lab.server(broker);
    let backlog: Backlog = { run: newRun(KIB), count: 0 };
    const span = { fromMs: Date.now(), toMs: 0 };

    /** Kills the broker in the middle of writing. Times it from its start until a new producer's send is stored. */
    const restartMs = async (): Promise<number> => {
      const job = { name: 'keepSending', size: KIB } as const;
      const stopSending = await lab.background(broker, { job, tuning: { window: 10_000, batch: 1 } });
      await server.kill();
      await stopSending();
      const startMs = performance.now();
      await server.restart();
      const producer = await createProducer({ zookeeper: server.address });
      await producer.send('bench', 'serving');
      const elapsedMs = performance.now() - startMs;
      await producer.close();
      return elapsedMs;
    };
    const restartsWith = async (bytes: number): Promise<Measured> => {
      backlog = await grow(lab, broker, { ...backlog, upTo: lab.scaled(bytes / KIB) });
      span.toMs = Date.now();
      const samples: number[] = [];
      while (samples.length < lab.settings.repeats) samples.push(await restartMs());
      return measured(`${lab.scaled(bytes) / GB} GB stored`, 'ms', samples);
    };

    const small = await restartsWith(GB);
    const large = await restartsWith(10 * GB);
    await readBack(lab, broker, backlog);
    const work = `Restart after a kill, ${large.label}`;
    return {
      checks: [
        checkValue(work, large, { atMost: 2000 }),
        checkRatio(work, large, small, { atMost: 2 }),
        await checkSeek(lab, broker, backlog, large.label, span),
      ],
    };
  },
};

const rebalance: Row = {
  name: 'rebalance',
  title: 'Rebalance of 1,000 partitions over 50 members',
  diskBytes: GB,
  async measure(lab) {
    const partitions = 1000;
    const group = lab.contender(metaq({ partitions }), {
      job: { name: 'rebalance', members: 50, partitions },
      tunings: [ONE_AT_A_TIME],
    });
    const figureOf = await lab.race([group], { reading: 'joinMs', unit: 'ms' });
    const check = (change: string, reading: string): ReturnType<typeof checkValue> =>
      checkValue(`${this.title}, one ${change}`, figureOf(group, { reading, unit: 'ms' }), { atMost: 1000 });
    return { checks: [check('joining', 'joinMs'), check('leaving', 'leaveMs')] };
  },
};

export const recoveryRows: Row[] = [restart, rebalance];
