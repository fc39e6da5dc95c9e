import { mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HOST, reservePort } from '../../packages/testing/src/ports.ts';
import type { LocalZooKeeper } from '../../packages/testing/src/zookeeper/index.ts';
import { FaultProxy } from './proxy.ts';
import { snapshotZooKeeper } from './snapshots.ts';
import { Switchboard } from './switchboard.ts';
import { askZooKeeper, installedZooKeeper } from './zookeeper.ts';

const IDS = [0, 1, 2];
const TICK_MS = 200;
/** A follower tries again while its new leader's port refuses it, but a proxy's port never does. */
const LEADER_HEAD_START_MS = 150;

/** What one server calls to reach another. */
interface Line {
  from: number;
  to: number;
  links: FaultProxy[];
  quorum: Switchboard;
  election: Switchboard;
}

/** Three real ZooKeeper servers on loopback, which reach each other through fault proxies. It needs an installed one. */
export class Ensemble {
  readonly servers: LocalZooKeeper[] = [];
  readonly #lines: Line[] = [];
  #folder = '';

  get address() {
    return this.servers.map(({ address }) => address).join(',');
  }

  async start(folder: string) {
    this.#folder = folder;
    const ports = await Promise.all(Array.from({ length: 2 * IDS.length }, reservePort));
    const own = IDS.map((id) => ({ quorum: ports[2 * id], election: ports[2 * id + 1] }));
    for (const from of IDS) {
      for (const to of IDS.filter((id) => id !== from)) await this.#connect(from, to, own);
    }
    const starts = IDS.map(async (id) => {
      const dataPath = join(folder, `zookeeper-${id}`);
      await mkdir(join(dataPath, 'data'), { recursive: true });
      await writeFile(join(dataPath, 'data/myid'), `${id + 1}`);
      const members = IDS.map((other) => {
        const line = this.#line(id, other);
        const [quorum, election] = line ? [line.quorum.port, line.election.port] : Object.values(own[id]);
        return [`server.${other + 1}`, `${HOST}:${quorum}:${election}`];
      });
      const settings = { initLimit: 20, syncLimit: 8, ...Object.fromEntries(members) };
      this.servers[id] = await installedZooKeeper({ dataPath, settings, tickMs: TICK_MS });
    });
    await Promise.allSettled(starts);
    await Promise.all(starts);
  }

  /** The server that says it leads, if any. */
  async leader() {
    const modes = await Promise.all(this.servers.map(askMode));
    return this.servers[modes.indexOf('leader')] as LocalZooKeeper | undefined;
  }

  /** Snapshots every server's data. The function that it gives stops them all, and starts them on the snapshots. */
  async snapshot() {
    const copies = join(this.#folder, 'zookeeper-snapshots');
    const restores = await Promise.all(
      IDS.map((id) =>
        snapshotZooKeeper(this.servers[id], join(this.#folder, `zookeeper-${id}`), join(copies, `${id}`)),
      ),
    );
    return async () => {
      await Promise.all(this.servers.map((server) => server.stop()));
      await Promise.all(restores.map((restore) => restore()));
      await rm(copies, { recursive: true });
    };
  }

  /** Those between this server and the other two. */
  linksOf(server: LocalZooKeeper) {
    const id = this.servers.indexOf(server);
    return this.#lines.filter(({ from, to }) => from === id || to === id).flatMap(({ links }) => links);
  }

  async close() {
    await Promise.all(this.servers.map((server) => server.close()));
    for (const { links, quorum, election } of this.#lines) {
      for (const part of [quorum, election, ...links]) await part.close();
    }
  }

  #line(from: number, to: number) {
    return this.#lines.find((line) => line.from === from && line.to === to);
  }

  async #connect(from: number, to: number, own: { quorum: number; election: number }[]) {
    const links = [new FaultProxy(own[to].quorum), new FaultProxy(own[to].election)];
    const quorum = new Switchboard(() => sleep(LEADER_HEAD_START_MS, links[0]));
    // A server with a higher id hangs up, and calls back at the address that the caller gave as its own.
    const election = new Switchboard((first) => {
      const at = first.indexOf(`:${own[from].election}`);
      if (at >= 0) first.write(`:${this.#line(to, from)?.election.port}`, at);
      return links[1];
    });
    this.#lines.push({ from, to, links, quorum, election });
    await Promise.all([quorum.open(), election.open()]);
  }
}

async function askMode(server: LocalZooKeeper) {
  return /^Mode: (\w+)/m.exec(await askZooKeeper(server, 'srvr'))?.[1];
}
