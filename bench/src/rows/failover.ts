import { WiredCluster, type WiredReplica } from '../../../test/support/wired-cluster.ts';
import { checkValue } from '../lab/check.ts';
import { measured } from '../lab/figure.ts';
import { until } from '../lab/until.ts';
import { LeftOut } from '../lab/workspace.ts';
import { GB, type Row } from './row.ts';

interface Failure {
  how: string;
  atMostMs: number;
  /** Gives what brings the replica back. */
  strike(leader: WiredReplica): Promise<() => unknown>;
}

/** A broker's default session timeout, a tick of the local ZooKeeper, and a second. */
const SILENCE_LIMIT_MS = 6000 + 100 + 1000;
const SENDS_AROUND = 200;

const FAILURES: Failure[] = [
  { how: 'killed', atMostMs: 1000, strike: (leader) => leader.end('kill').then(() => () => leader.start()) },
  {
    how: 'stopped cleanly',
    atMostMs: 200,
    strike: (leader) => leader.end('stop').then(() => () => leader.start()),
  },
  {
    how: 'frozen',
    atMostMs: SILENCE_LIMIT_MS,
    async strike(leader) {
      const pid = leader.process.pid as number;
      process.kill(pid, 'SIGSTOP');
      return () => process.kill(pid, 'SIGCONT');
    },
  },
  {
    how: 'cut off',
    atMostMs: SILENCE_LIMIT_MS,
    async strike(leader) {
      const links = [leader.clientLink, ...leader.zooKeeperLinks, ...leader.linksWith(...leader.peers)];
      for (const link of links) link.blackHole();
      return () => {
        for (const link of links) link.heal();
      };
    },
  },
];

/** The longest that any send waits, of those made every millisecond from before a failure until after it. */
async function pauseMs(wired: WiredCluster, send: () => Promise<unknown>, failure: Failure): Promise<number> {
  const leader = await wired.leader();
  const loggedLength = leader.process.log.length;
  const sends: Promise<number>[] = [];
  const timer = setInterval(() => {
    const startMs = performance.now();
    const sent = send().then(() => performance.now() - startMs);
    // A failure comes out below.
    sent.catch(() => {});
    sends.push(sent);
  }, 1);
  const flow = async (): Promise<void> => {
    const count = sends.length + SENDS_AROUND;
    await until('more sends', () => sends.length >= count);
    await Promise.all(sends);
  };
  let heal: (() => unknown) | undefined;
  try {
    await flow();
    heal = await failure.strike(leader);
    await flow();
  } finally {
    clearInterval(timer);
    await heal?.();
  }
  const waitsMs = await Promise.all(sends);
  // One that was only silent passes for the leader until it has heard of its successor.
  await until('the former leader to follow', () =>
    leader.process.log.slice(loggedLength).includes('Following, and in sync'),
  );
  return Math.max(...waitsMs);
}

export const failoverRow: Row = {
  name: 'failover',
  title: 'Pause of sends when the leader fails',
  diskBytes: GB,
  async measure({ workspace, settings }) {
    if (!settings.systems.includes('metaq')) throw new LeftOut();
    const { createProducer } = await import('metaq');
    const wired = await WiredCluster.start({
      dataPath: workspace.folder('metaq'),
      settings: { system: { numPartitions: 4 } },
    });
    workspace.defer(() => wired.close());
    await wired.addSet(3);
    const producer = await createProducer({ zookeeper: wired.cluster.zookeeper });
    workspace.defer(() => producer.close());
    const payload = Buffer.alloc(100);
    const send = (): Promise<unknown> => producer.send('bench', payload);
    await send();

    const checks = [];
    for (const failure of FAILURES) {
      const samples: number[] = [];
      while (samples.length < settings.repeats) samples.push(await pauseMs(wired, send, failure));
      console.error(`  ${failure.how}: ${samples.map(Math.round).join(', ')} ms`);
      const work = `Pause of sends, leader ${failure.how}`;
      checks.push(checkValue(work, measured('metaq', 'ms', samples), { atMost: failure.atMostMs }));
    }
    return { checks };
  },
};
