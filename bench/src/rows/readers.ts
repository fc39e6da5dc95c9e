import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import type { Job } from '../client/jobs.ts';
import { checkRatio } from '../lab/check.ts';
import type { Contender, Metric, Standings } from '../lab/race.ts';
import { Unavailable } from '../lab/workspace.ts';
import { newRun } from '../load.ts';
import { metaq } from '../systems/metaq.ts';
import { grow, topicOf } from './backlog.ts';
import { CONSUMED, GB, HOLDS, KIB, ONE_AT_A_TIME, P99, PRODUCED, type Row } from './row.ts';

const groups: Row = {
  name: 'groups',
  title: 'Many groups on one topic',
  diskBytes: GB,
  async measure(lab) {
    const broker = metaq();
    const backlog = await grow(lab, broker, { run: newRun(100), count: 0, upTo: lab.scaled(2_000_000) });
    const readBy = (groups: number, label: string): Contender =>
      lab.contender(broker, {
        label,
        job: { name: 'consume', ...backlog, groups },
        topic: topicOf(backlog),
        tunings: [ONE_AT_A_TIME],
      });
    const [one, ten] = [readBy(1, '1 group'), readBy(10, '10 groups')];
    const figureOf = await lab.race([one, ten], CONSUMED);
    return {
      checks: [
        checkRatio('Consume by 10 groups, in total', figureOf(ten), figureOf(one), { atLeast: HOLDS }),
      ],
    };
  },
};

/** A reader that is far behind reads from the disk, and not from the page cache. */
async function evictFromPageCache(folder: string): Promise<void> {
  if (process.platform !== 'linux') throw new Unavailable('needs Linux, to drop files from the page cache');
  const evict = ['dd', 'if={}', 'iflag=nocache', 'count=0', 'status=none'];
  await promisify(execFile)('find', [folder, '-type', 'f', '-size', '+1M', '-exec', ...evict, ';']);
}

const farBehind: Row = {
  name: 'far-behind',
  title: 'A reader far behind',
  diskBytes: 10 * GB,
  async measure(lab) {
    const broker = metaq();
    const { folder } = await lab.server(broker);
    const backlog = await grow(lab, broker, { run: newRun(KIB), count: 0, upTo: lab.scaled((3 * GB) / KIB) });

    const raceWriters = async (
      job: Job,
      goal: Metric,
    ): Promise<{ alone: Contender; beside: Contender; figureOf: Standings }> => {
      const alone = lab.contender(broker, {
        label: 'no reader',
        job,
        tunings: [{ window: 10_000, batch: 1 }],
      });
      const beside: Contender = {
        ...alone,
        label: 'a reader far behind',
        async trial(tuning, seconds) {
          await evictFromPageCache(folder);
          const reading = { name: 'keepReading', ...backlog } as const;
          const stop = await lab.background(broker, { job: reading, tuning, topic: topicOf(backlog) });
          const writer = await alone.trial(tuning, seconds);
          const { consumed: behind = 0 } = await stop();
          return { ...writer, behind, ...(writer.produced && { total: writer.produced + behind }) };
        },
      };
      return { alone, beside, figureOf: await lab.race([alone, beside], goal) };
    };

    const paced = await raceWriters({ name: 'acknowledgementLatency', size: KIB, perSecond: 20_000 }, P99);
    const flatOut = await raceWriters(
      { name: 'produce', size: KIB, maxBytes: lab.scaled(0.5 * GB) },
      PRODUCED,
    );
    const total = flatOut.figureOf(flatOut.beside, { reading: 'total', unit: 'msg/s' });
    return {
      checks: [
        checkRatio(
          "Writers' p99 beside a reader far behind",
          paced.figureOf(paced.beside),
          paced.figureOf(paced.alone),
          {
            atMost: 2,
          },
        ),
        checkRatio('Writers and a reader far behind, in total', total, flatOut.figureOf(flatOut.alone), {
          atLeast: HOLDS,
        }),
      ],
    };
  },
};

export const readerRows: Row[] = [groups, farBehind];
