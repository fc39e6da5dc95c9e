import { setTimeout as sleep } from 'node:timers/promises';
import { checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import type { Contender } from '../lab/race.ts';
import { metaq } from '../systems/metaq.ts';
import { usageOf } from '../systems/process-usage.ts';
import { checkLag, LARGE_CLUSTER, largeCluster } from './administration.ts';
import { GB, PRODUCED, type Row } from './row.ts';
import { checksAgainst, variant } from './variants.ts';

const MAX_COST = 0.03;
/** As the page does, and Prometheus with the example configuration. */
const PAUSES_MS = {
  '/dashboard/overview': (answer: string): number => Math.max(2000, JSON.parse(answer).refreshMs),
  '/metrics': (): number => 15_000,
};
const WATCH_MS = 75_000;
const SETTLING_SECONDS = 30;

async function get(url: string): Promise<string> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url} answered with status ${response.status}.`);
  return response.text();
}

/** Does `work` while a dashboard is open and Prometheus scrapes. Both ask at once, and then at their intervals. */
async function watched<T>(httpUrl: string, work: () => Promise<T>): Promise<T> {
  const ending = new AbortController();
  const { signal } = ending;
  const polling = Object.entries(PAUSES_MS).map(async ([path, pauseMs]) => {
    while (!signal.aborted) {
      await sleep(pauseMs(await get(httpUrl + path)), undefined, { signal }).catch(() => {});
    }
  });
  const [result] = await Promise.all([work().finally(() => ending.abort()), ...polling]);
  return result;
}

/** The first requests load code and connect, which happens once in a broker's life. */
function warmUp(httpUrl: string): Promise<void> {
  return watched(httpUrl, async () => {});
}

const dashboard: Row = {
  name: 'dashboard',
  title: 'The dashboard of a large cluster',
  diskBytes: GB / 10,
  async measure(lab) {
    const server = await largeCluster(lab);
    const { httpUrl } = server;
    const cpuShareIn = async (ms: number): Promise<number> => {
      const { cpuMs } = usageOf(server.pid());
      await sleep(ms);
      return (usageOf(server.pid()).cpuMs - cpuMs) / ms;
    };
    await warmUp(httpUrl);
    // Until the checkpoint that follows the writes is over. What an idle broker uses stays in the figure.
    for (let second = 0; second < SETTLING_SECONDS && (await cpuShareIn(1000)) > MAX_COST; second++);
    const share = await watched(httpUrl, () => cpuShareIn(lab.scaled(WATCH_MS)));

    const samples: number[] = [];
    while (samples.length < lab.settings.repeats) {
      // A new process has no survey to answer from, and no connections.
      await server.kill();
      await server.restart();
      const startMs = performance.now();
      await get(httpUrl);
      await get(`${httpUrl}/assets/app.js`);
      let groups: { lag: number }[] | null = null;
      while (!groups) ({ groups } = JSON.parse(await get(`${httpUrl}/dashboard/overview`)));
      samples.push(performance.now() - startMs);
      checkLag(groups);
    }

    return {
      checks: [
        checkValue(`The dashboard's first answer, ${LARGE_CLUSTER}`, measured('metaq', 'ms', samples), {
          atMost: 1000,
        }),
        checkValue(
          `CPU for a dashboard and a scrape, ${LARGE_CLUSTER}`,
          measured('metaq', '%', [100 * share]),
          {
            atMost: 100 * MAX_COST,
          },
        ),
      ],
    };
  },
};

const monitoring: Row = {
  name: 'monitoring',
  title: 'An open dashboard and a scrape',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq();
    const { httpUrl } = await lab.server(broker);
    await warmUp(httpUrl);
    const alone = variant(lab, broker, 'nobody watching');
    const observed: Contender = {
      ...alone,
      label: 'a dashboard and a scrape',
      trial: (tuning, seconds) => watched(httpUrl, () => alone.trial(tuning, seconds)),
    };
    return {
      checks: checksAgainst(alone, await lab.race([alone, observed], PRODUCED))(observed, 1 - MAX_COST),
    };
  },
};

export const monitoringRows: Row[] = [dashboard, monitoring];
