import { setTimeout } from 'node:timers/promises';
import { type Check, checkRatio, checkValue } from '../lab/check.ts';
import { measured, type Unit } from '../lab/figure.ts';
import { newRun } from '../load.ts';
import { metaq } from '../systems/metaq.ts';
import { type ProcessUsage, usageOf } from '../systems/process-usage.ts';
import { grow, readBack, topicOf } from './backlog.ts';
import { GB, KIB, ONE_AT_A_TIME, type Row } from './row.ts';

const MEMORY_BOUND = { atMost: 250 };
/** A garbage-collected process wanders by this much with nothing leaking. */
const GROWTH_BOUND = { atMost: 1.1 };

function checkPeak(work: string, pid: number): Check {
  return checkValue(work, measured('metaq', 'MB', [usageOf(pid).peakResidentMb]), MEMORY_BOUND);
}

const memory: Row = {
  name: 'memory',
  title: 'Memory and idle CPU',
  diskBytes: 5 * GB,
  async measure(lab) {
    const { createConsumer } = await import('metaq');
    const broker = metaq();
    const server = await lab.server(broker);
    const pid = server.pid();
    const fill = (size: number, bytes: number): ReturnType<typeof grow> =>
      grow(lab, broker, { run: newRun(size), count: 0, upTo: lab.scaled(bytes / size) });
    const backlogs = [await fill(100, 0.5 * GB), await fill(16 * KIB, 3.5 * GB)] as const;
    for (const backlog of backlogs) await readBack(lab, broker, backlog);
    const peak = checkPeak(`Broker's peak memory, ${lab.scaled(4 * GB) / GB} GB written and read`, pid);

    // Idle is a broker with data, and a consumer that waits for more.
    const consumer = await createConsumer({ zookeeper: server.address, group: 'idle', from: 'latest' });
    lab.workspace.defer(() => consumer.close());
    await consumer.subscribe(topicOf(backlogs[0]), () => {});
    await setTimeout(2000);
    const idleMs = Math.max(lab.scaled(10_000), 2000);
    const before = usageOf(pid).cpuMs;
    await setTimeout(idleMs);
    const idle = measured('metaq', '%', [(100 * (usageOf(pid).cpuMs - before)) / idleMs]);
    return { checks: [peak, checkValue("Broker's idle CPU", idle, { atMost: 1 })] };
  },
};

const SOAK_SAMPLES = 100;

const soak: Row = {
  name: 'soak',
  title: 'Ten minutes of steady load',
  diskBytes: 5 * GB,
  onRequest: true,
  async measure(lab) {
    const broker = metaq();
    const pid = (await lab.server(broker)).pid();
    const seconds = lab.scaled(600);
    const client = await lab.launch(broker, {
      job: { name: 'deliveryLatency', size: 100, perSecond: 50_000 },
      tuning: { ...ONE_AT_A_TIME, window: 100_000 },
      seconds,
    });

    const samples: { broker: ProcessUsage; client: ProcessUsage }[] = [];
    while (samples.length < SOAK_SAMPLES) {
      await setTimeout((seconds * 1000) / SOAK_SAMPLES);
      if (client.process.exitCode !== null) throw client.failure();
      samples.push({ broker: usageOf(pid), client: usageOf(client.process.pid as number) });
    }
    await client.succeeded();

    // The first fifth is left to warming up.
    const checkGrowth = (
      work: string,
      unit: Unit,
      read: (sample: (typeof samples)[number]) => number,
    ): Check => {
      const values = samples.map(read);
      const early = measured('the second fifth', unit, values.slice(0.2 * SOAK_SAMPLES, 0.4 * SOAK_SAMPLES));
      const late = measured('the last fifth', unit, values.slice(0.8 * SOAK_SAMPLES));
      return checkRatio(`${work} at the end of ${seconds} s`, late, early, GROWTH_BOUND);
    };
    return {
      checks: [
        checkPeak(`Broker's peak memory over ${seconds} s`, pid),
        checkGrowth("Broker's memory", 'MB', ({ broker }) => broker.residentMb),
        checkGrowth("Broker's open files", 'files', ({ broker }) => broker.openFiles),
        checkGrowth("Clients' memory", 'MB', ({ client }) => client.residentMb),
        checkGrowth("Clients' open files", 'files', ({ client }) => client.openFiles),
      ],
    };
  },
};

export const footprintRows: Row[] = [memory, soak];
