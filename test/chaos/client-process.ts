import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import type { FaultProxy } from '../support/proxy.ts';
import { wireZooKeeper } from '../support/wired-cluster.ts';
import type { World } from './world.ts';

const STOP_TIMEOUT_MS = 60_000;

export interface ClientSpec {
  name: string;
  /** A file in clients/, without its ending. Any other program is a function from the name of a run to its command. */
  program: string | ((name: string) => string[]);
  settings: object;
  /** Hears all that the program reports, but for its log. */
  onReport(report: { type: string }): void;
  /** It has just been frozen or killed, with whatever it had in hand. */
  onInterrupt?(how: 'frozen' | 'killed'): void;
}

/** A client in a process of its own, which faults may kill, freeze and cut off from ZooKeeper. */
export class ClientProcess {
  readonly name: string;
  zooKeeperLinks: FaultProxy[] = [];
  readonly #world: World;
  readonly #spec: ClientSpec;
  #zookeeper = '';
  #runs = 0;
  #child: ChildProcess | undefined;
  #exited: Promise<unknown> = Promise.resolve();

  static async start(world: World, spec: ClientSpec) {
    const client = new ClientProcess(world, spec);
    world.clients.add(client);
    ({ links: client.zooKeeperLinks, address: client.#zookeeper } = await wireZooKeeper(
      world.ensemble.address,
    ));
    await client.start();
    return client;
  }

  private constructor(world: World, spec: ClientSpec) {
    this.name = spec.name;
    this.#world = world;
    this.#spec = spec;
  }

  /** Resolves once the program is at work, or has ended. */
  async start() {
    const { program, onReport } = this.#spec;
    const world = this.#world;
    const name = `${this.name}.${++this.#runs}`;
    const [file, ...args] = typeof program === 'string' ? this.#nodeCommand(program, name) : program(name);
    const child = spawn(file, args, { detached: true });
    this.#child = child;
    createInterface(child.stderr).on('line', (line) => world.log(name, line));
    const reports = createInterface(child.stdout).on('line', (line) => onReport(JSON.parse(line)));
    this.#exited = once(child, 'close').then(([status, signal]) => {
      if (status !== 0 && this.#child === child)
        world.complaints.push(`${name} ended with ${signal ?? status}`);
    });
    await Promise.race([once(reports, 'line'), this.#exited]);
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT') {
    this.#child?.kill(signal);
    // On waking, since only by then has all that it had reported been read.
    if (signal === 'SIGCONT') this.#spec.onInterrupt?.('frozen');
  }

  async kill() {
    const child = this.#child;
    this.#child = undefined;
    child?.kill('SIGKILL');
    await this.#exited;
    if (child) this.#spec.onInterrupt?.('killed');
  }

  /** The program must finish its work and end by itself. */
  async stop() {
    const child = this.#child;
    child?.stdin?.end();
    const deadline = setTimeout(() => child?.kill('SIGKILL'), STOP_TIMEOUT_MS);
    await this.#exited;
    clearTimeout(deadline);
    this.#child = undefined;
    await this.close();
  }

  async close() {
    await this.kill();
    await Promise.all(this.zooKeeperLinks.map((link) => link.close()));
    this.#world.clients.delete(this);
  }

  #nodeCommand(program: string, name: string) {
    const options = { ...this.#world.clientOptions, zookeeper: this.#zookeeper };
    const file = fileURLToPath(new URL(`clients/${program}.mjs`, import.meta.url));
    return [process.execPath, file, JSON.stringify({ name, options, ...this.#spec.settings })];
  }
}
