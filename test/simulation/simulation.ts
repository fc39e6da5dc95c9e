/** Runs the real replication core on model disks, a model network and a model ZooKeeper, all from one seed. */
import { Random } from '../support/random.ts';
import { Clock } from './clock.ts';
import { Faults } from './faults.ts';
import { InvariantChecker } from './invariant-checker.ts';
import { Machine } from './machine.ts';
import { ModelRegistry } from './model-registry.ts';
import { Network } from './network.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { RollbackChecker } from './rollback-checker.ts';
import { Scenarios } from './scenarios.ts';

export type Counts = Record<string, number>;

const CALM = { loss: 0, disorder: 0, slowDisk: 0, slowRegistry: 0 };
const STORM_MS = 4000;
const HEALING_MS = 30_000;

export class Simulation {
  readonly clock = new Clock();
  readonly network = new Network(this);
  readonly registry = new ModelRegistry(this);
  readonly checker = new InvariantChecker(this);
  readonly random: Random;
  readonly machines: Machine[];
  readonly settings: { sessionTimeoutMs: number; replicas?: number; minInSync?: number };
  readonly trace: ((line: string) => void) | undefined;
  /** The probability of each minor fault, such as a lost message or a slow sync. */
  faultRates = CALM;
  runs = 0;
  /** Replaces the invariant checker once ZooKeeper has been restored. */
  rollbackChecker: RollbackChecker | undefined;
  /** Whether some machine's clock has ever been moved. */
  hasWrongClock = false;
  readonly #counts: Counts;

  constructor(seed: number, counts: Counts, lines?: string[]) {
    const random = new Random(seed);
    this.random = random;
    this.#counts = counts;
    this.trace = lines && ((line) => lines.push(`${String(this.clock.nowMs).padStart(6)} ${line}`));
    const size = random.pick([1, 2, 2, 2, 3, 3, 3, 3, 3, 4, 5]);
    this.machines = Array.from({ length: size }, (_, id) => new Machine(this, id));
    this.settings = {
      sessionTimeoutMs: 1000,
      replicas: random.chance(0.3) ? size : undefined,
      minInSync: random.chance(0.3) ? random.int(1, size) : undefined,
    };
    this.trace?.(`${size} replicas, ${JSON.stringify(this.settings)}`);
    this.count(`sets of ${size}`);
  }

  get isCalm() {
    return this.faultRates === CALM;
  }

  get activeChecker() {
    return this.rollbackChecker ?? this.checker;
  }

  /** The machine that ZooKeeper names as the leader. */
  get leader() {
    return this.machines.find(({ disk }) => disk.name === this.registry.set.leader) ?? this.machines[0];
  }

  /** Once every replica has joined. */
  get minInSync() {
    return this.settings.minInSync ?? (this.machines.length >= 3 ? 2 : 1);
  }

  count(event: string) {
    this.#counts[event] = (this.#counts[event] ?? 0) + 1;
  }

  /** A few milliseconds, or with the chance given, up to `slowMs`. */
  delayMs(chance: number, slowMs: number) {
    return this.random.int(1, this.random.chance(chance) ? slowMs : 8);
  }

  /** Throws if a promise is broken. */
  run() {
    const { clock, random, machines } = this;
    const faults = new Faults(this);
    machines[0].disk.host(1);
    machines[0].start();
    for (const machine of machines.slice(1))
      clock.after(random.int(0, random.pick([50, 50, 50, 2000])), () => machine.start());
    this.work(300);

    this.faultRates = {
      loss: random.pick([0, 0, 0.02, 0.15]),
      disorder: random.pick([0, 0, 0.02, 0.15]),
      slowDisk: random.pick([0, 0.03, 0.2]),
      slowRegistry: random.pick([0, 0.1, 0.4]),
    };
    const pauseMs = random.pick([200, 500, 1000]);
    while (clock.nowMs < STORM_MS) {
      faults.strike();
      this.work(random.int(0, random.pick([30, pauseMs, pauseMs])));
    }
    this.#heal();
    if (random.chance(0.7)) {
      // Whatever the random faults have set in motion must be over first.
      clock.advance(Math.max(0, STORM_MS + 3000 - clock.nowMs));
      this.#heal();
      this.work(100);
      new Scenarios(this, faults).runOne();
      this.#heal();
    }
    this.work(30);
    this.#heal();
  }

  /** Producers and readers use any replica that believes that it leads. */
  work(ms: number) {
    for (let left = ms; left > 0; ) {
      for (const machine of this.machines)
        if (machine.instance?.leadingEpoch !== undefined && !machine.instance.frozen)
          this.#use(machine, machine.instance);
      const pauseMs = Math.min(left, this.random.int(1, this.random.pick([10, 200])));
      this.clock.advance(pauseMs);
      left -= pauseMs;
    }
  }

  #use({ disk }: Machine, instance: ReplicaInstance) {
    const { random, checker } = this;
    if (disk.catalog !== 7 && random.chance(0.03)) {
      disk.host(1 << random.int(0, 2));
      this.count('topics opened');
    }
    const log = random.pick(disk.logs);
    if (!log) return;
    if (log.highWatermark > 0) this.activeChecker.read(instance, log, random.int(0, log.highWatermark - 1));
    if (instance.replica.stall !== undefined || disk.isFull) return;
    const batch = checker.produce(instance, log, random.int(1, 2));
    this.trace?.(
      `${instance.name} appends ${log.key} ${batch.baseOffset} to ${batch.endOffset} in epoch ${batch.epoch}`,
    );
    instance.store.append(log, batch);
  }

  #heal() {
    this.trace?.('all is healed');
    this.faultRates = CALM;
    this.network.cuts.clear();
    for (const machine of this.machines) {
      machine.start();
      machine.instance.thaw();
      machine.disk.freeSpace();
      machine.hasClients = true;
    }
    const deadlineMs = this.clock.nowMs + HEALING_MS;
    for (let flaw = this.activeChecker.findFlaw(); flaw; flaw = this.activeChecker.findFlaw()) {
      if (this.clock.nowMs > deadlineMs) {
        const states = this.machines.map(
          ({ instance }) => `${instance.name} ${JSON.stringify(instance.replica.status)}`,
        );
        throw new Error(`The set does not converge: ${flaw}\n${states.join('\n')}`);
      }
      this.clock.advance(100);
    }
  }
}

/** Runs `count` seeds, and stops at the first that fails. */
export function simulate(firstSeed: number, count: number, counts: Counts = {}) {
  for (let seed = firstSeed; seed < firstSeed + count; seed++) {
    try {
      new Simulation(seed, counts).run();
    } catch (error) {
      return { seed, error: error as Error, trace: traceOf(seed) };
    }
  }
  return undefined;
}

function traceOf(seed: number) {
  const lines: string[] = [];
  try {
    new Simulation(seed, {}, lines).run();
  } catch {
    return lines;
  }
  throw new Error(`Seed ${seed} failed once, and not when it was run again`);
}
