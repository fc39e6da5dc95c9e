import { randomUUID } from 'node:crypto';
import type { Job } from '../client/jobs.ts';
import { checkRatio, checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender, Metric } from '../lab/race.ts';
import { metaq, SEND_TUNINGS } from '../systems/metaq.ts';
import { usageOf } from '../systems/process-usage.ts';
import { redis } from '../systems/redis.ts';
import type { System } from '../systems/system.ts';
import { GB, P99, PRODUCED, type Row } from './row.ts';

const TUNING = { window: 8000, batch: 1000 };
const DUE_A_SECOND = 10_000;

const transactions: Row = {
  name: 'transactions',
  title: 'Transactions',
  diskBytes: 6 * GB,
  async measure(lab) {
    const broker = metaq();
    const job = { name: 'produce', size: 100, maxBytes: lab.scaled(0.3 * GB) } as const;
    // Three servers have to warm up here, ZooKeeper among them.
    const trial = { job, usage: { transactional: true }, seconds: 3 * lab.settings.seconds };
    const plain = lab.contender(broker, { label: 'plain sends', job, tunings: SEND_TUNINGS });
    const large = lab.contender(broker, {
      ...trial,
      label: 'transactions of 1,000',
      tunings: [16_000, 48_000, 96_000].map((window) => ({ window, batch: 1000 })),
    });
    const small = lab.contender(broker, {
      ...trial,
      label: 'transactions of 1',
      tunings: [{ window: 100, batch: 1 }],
    });
    const figureOf = await lab.race([plain, large, small], PRODUCED);
    return {
      checks: [
        checkRatio('Transactions of 1,000 messages', figureOf(large), figureOf(plain), { atLeast: 0.5 }),
        checkValue('One-message transactions, 100 at once', figureOf(small), { atLeast: 2000 }),
      ],
    };
  },
};

/** Each trial has a queue of its own, since it counts every message there. */
function inOwnQueue(lab: Lab, label: string, system: System, job: Job): Contender {
  return {
    label,
    tunings: [TUNING],
    trial: (tuning) => lab.run(system, { job, tuning, topic: randomUUID() }),
  };
}

const delays: Row = {
  name: 'delays',
  title: 'Delayed messages',
  diskBytes: 2 * GB,
  async measure(lab) {
    const broker = metaq();
    const compare = async (name: 'scheduleDelayed' | 'deliverDelayed', work: string, metric: Metric) => {
      const ours = inOwnQueue(lab, 'metaq', broker, { name, queue: 'metaq', count: lab.scaled(300_000) });
      const theirs = inOwnQueue(lab, 'BullMQ', redis, { name, queue: 'bullmq', count: lab.scaled(30_000) });
      const figureOf = await lab.race([ours, theirs], metric);
      return checkRatio(work, figureOf(ours), figureOf(theirs), { atLeast: 5 });
    };
    const checks = [
      await compare('scheduleDelayed', 'Scheduling delayed messages', {
        reading: 'scheduled',
        unit: 'msg/s',
      }),
      await compare('deliverDelayed', 'Delayed messages, from send to handler', {
        reading: 'delivered',
        unit: 'msg/s',
      }),
    ];

    const count = lab.scaled(5 * DUE_A_SECOND);
    const job = { name: 'delayedLateness', count, perSecond: DUE_A_SECOND } as const;
    const ours = inOwnQueue(lab, 'metaq', broker, { ...job, queue: 'metaq', leadMs: 2000 });
    const theirs = inOwnQueue(lab, 'BullMQ', redis, { ...job, queue: 'bullmq', leadMs: 2000 + count / 4 });
    const figureOf = await lab.race([ours, theirs], P99);
    return {
      figures: [figureOf(ours), figureOf(theirs)],
      checks: [
        ...checks,
        checkValue('Lateness, p99, with 10,000 due a second', figureOf(ours), { atMost: 50 }),
      ],
    };
  },
};

const waiting: Row = {
  name: 'delays-waiting',
  title: 'A million delayed messages waiting',
  diskBytes: GB,
  async measure(lab) {
    const { createProducer } = await import('metaq');
    const broker = metaq();
    const server = await lab.server(broker);
    const count = lab.scaled(1_000_000);
    await lab.run(broker, { job: { name: 'scheduleDelayed', queue: 'metaq', count }, tuning: TUNING });
    const peaks = [usageOf(server.pid()).peakResidentMb];

    // A broker takes a delayed message only once it knows its whole schedule.
    const producer = await createProducer({ zookeeper: server.address });
    lab.workspace.defer(() => producer.close());
    const restarts: number[] = [];
    while (restarts.length < lab.settings.repeats) {
      await server.kill();
      const startMs = performance.now();
      await server.restart();
      await producer.send('bench', 'probe', { delayMs: 1 });
      restarts.push(performance.now() - startMs);
      peaks.push(usageOf(server.pid()).peakResidentMb);
    }
    const what = `with ${count.toLocaleString('en')} delayed messages waiting`;
    return {
      checks: [
        checkValue(`Broker's peak memory ${what}`, measured('metaq', 'MB', [Math.max(...peaks)]), {
          atMost: 250,
        }),
        checkValue(`Restart after a kill ${what}`, measured('metaq', 'ms', restarts), { atMost: 2000 }),
      ],
    };
  },
};

export const stagingRows: Row[] = [transactions, delays, waiting];
