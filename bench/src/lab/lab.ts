import { once } from 'node:events';
import { join } from 'node:path';
import type { Readings } from '../client/context.ts';
import type { Usage } from '../client/driver.ts';
import type { Job, Order } from '../client/jobs.ts';
import type { Tuning } from '../load.ts';
import type { Server, System } from '../systems/system.ts';
import type { Child } from './child.ts';
import { type Contender, type Metric, race, type Standings } from './race.ts';
import { BUILT, profileFlags, type Settings } from './settings.ts';
import { LeftOut, Workspace } from './workspace.ts';

/** A job, and whatever differs from the usual way to run it. */
export interface Trial {
  job: Job;
  tuning: Tuning;
  seconds?: number;
  topic?: string;
  usage?: Usage;
}

/** No job takes this much longer than it was asked to, unless it hangs. */
const OVERTIME_SECONDS = 300;

/** What a row works with: it starts systems, runs jobs against them, and races them. */
export class Lab {
  readonly settings: Settings;
  readonly workspace: Workspace;
  readonly #servers = new Map<System, Promise<Server>>();
  #topics = 0;

  constructor(settings: Settings) {
    this.settings = settings;
    this.workspace = new Workspace(settings.data);
  }

  /** An amount at this run's scale. */
  scaled(amount: number): number {
    return Math.ceil(amount * this.settings.scale);
  }

  /** Starts the system on first use. It runs until the row ends. */
  async server<S extends Server>(system: System<S>): Promise<S> {
    const server = this.#servers.get(system) ?? this.start(system, this.workspace);
    this.#servers.set(system, server);
    return server as Promise<S>;
  }

  /** Starts the system afresh, in a workspace that the caller closes. */
  async start<S extends Server>(system: System<S>, workspace: Workspace): Promise<S> {
    if (!this.settings.systems.includes(system.name)) throw new LeftOut();
    return system.start(workspace, this.settings);
  }

  /** Runs a job in a fresh process. */
  async run(system: System, trial: Trial): Promise<Readings> {
    return readingsOf(await this.launch(system, trial));
  }

  /** Starts a job that goes on until it is stopped. Resolves, once its load is running, to the way to stop it. */
  async background(system: System, trial: Trial): Promise<() => Promise<Readings>> {
    const client = await this.launch(system, trial);
    const ended = client.ended.then(() => Promise.reject(client.failure()));
    await Promise.race([once(client.process, 'message'), ended]);
    return () => {
      if (client.process.connected) client.process.send('stop');
      return readingsOf(client);
    };
  }

  /** A contender whose every trial is this one job. */
  contender(
    system: System,
    {
      label = system.label,
      tunings,
      ...trial
    }: Omit<Trial, 'tuning'> & { label?: string; tunings: Tuning[] },
  ): Contender {
    return { label, tunings, trial: (tuning, seconds) => this.run(system, { seconds, ...trial, tuning }) };
  }

  race(contenders: Contender[], goal: Metric): Promise<Standings> {
    return race(contenders, goal, this.settings);
  }

  /** Starts a job in a fresh process, for a caller that watches the process itself. */
  async launch(system: System, trial: Trial): Promise<Child> {
    const { driver, address, node = process.execPath, sharedTopic, ensureTopic } = await this.server(system);
    const topic = trial.topic ?? sharedTopic ?? `bench-${process.pid}-${Date.now()}-${++this.#topics}`;
    await ensureTopic?.(topic);
    const order: Order = { driver, address, usage: {}, seconds: this.settings.seconds, ...trial, topic };
    const name = `client-${system.label}-${order.job.name}-${order.usage.shape ?? 'plain'}-${order.tuning.batch}`;
    const flags = driver === 'metaq' ? profileFlags(this.settings, name) : [];
    return this.workspace.spawn(node, [...flags, join(BUILT, 'client.js'), JSON.stringify(order)], {
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
      timeout: Math.ceil(order.seconds + OVERTIME_SECONDS) * 1000,
    });
  }
}

async function readingsOf(client: Child): Promise<Readings> {
  let readings: Readings | undefined;
  client.process.on('message', (message: Readings) => {
    readings = message;
  });
  await client.succeeded();
  if (!readings) throw client.failure();
  return readings;
}
