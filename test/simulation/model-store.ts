import type { Chunk, Entry, Hole, Logs } from '../../packages/broker/src/replication/core/world.ts';
import type { Life } from './life.ts';
import { gapOf, ModelLog } from './model-log.ts';
import type { Simulation } from './simulation.ts';

type Wanted = readonly { log: ModelLog; offset: number }[];

/** Topic 0 has two partitions, and the later ones have one. */
const PARTITIONS = [['a0', 'a1'], ['b0'], ['c0']];

/** What outlives a process. */
export class ModelDisk {
  readonly name: string;
  logs: ModelLog[] = [];
  /** A bit for each topic. */
  catalog = 0;

  constructor(name: string) {
    this.name = name;
  }

  get(key: string) {
    return this.logs.find((log) => log.key === key);
  }

  host(catalog: number) {
    const keys = PARTITIONS.filter((_, topic) => catalog & ~this.catalog & (1 << topic)).flat();
    if (keys.length > 0) this.logs = [...this.logs, ...keys.map((key) => new ModelLog(key))];
    this.catalog |= catalog;
  }
}

/** Stands for `StoredLogs` and the group commit, with their delays and their order of events. */
export class ModelStore implements Logs {
  readonly #sim: Simulation;
  readonly #life: Life;
  readonly #disk: ModelDisk;
  readonly #jobs: (() => void)[] = [];
  #next = { logs: new Set<ModelLog>(), waiters: [] as (() => void)[] };
  #syncing: (() => void)[] | undefined;
  #hasRound = false;
  #truncations = 0;

  constructor(sim: Simulation, life: Life, disk: ModelDisk) {
    this.#sim = sim;
    this.#life = life;
    this.#disk = disk;
  }

  all() {
    return this.#disk.logs;
  }

  get(key: string) {
    return this.#disk.get(key);
  }

  catalog() {
    return this.#disk.catalog;
  }

  host(catalog: number) {
    this.#enqueue(() => this.#disk.host(catalog));
  }

  truncate(cuts: Wanted) {
    this.#truncations++;
    this.#enqueue(() => {
      this.#truncations--;
      this.#sim.count('truncations');
      for (const { log, offset } of cuts) {
        this.#sim.trace?.(`${this.#disk.name} cuts ${log.key} from ${log.endOffset} to ${offset}`);
        if (offset >= log.endOffset) throw new Error(`A cut of ${log.key} is past its end`);
        log.dropFrom(offset);
      }
    });
  }

  liftFloor(log: ModelLog) {
    log.floorOffset = 0;
  }

  patch(log: ModelLog, hole: Hole, entries: readonly Entry[], done: (hasHelped: boolean) => void) {
    this.#life.after(this.#delayMs(), () => {
      const hasHelped = log.patch(hole, entries);
      if (hasHelped) this.#sim.count('repairs');
      done(hasHelped);
    });
  }

  read(wanted: Wanted, done: (chunks: Chunk[]) => void) {
    const { random } = this.#sim;
    this.#life.after(0, () => {
      const chunks: Chunk[] = [];
      let room = random.int(1, 12);
      for (const { log, offset } of wanted) {
        if (offset >= log.endOffset || room <= 0 || this.#life.check(log, offset)) continue;
        chunks.push({ key: log.key, entries: log.read(offset, room) });
        room -= chunks[chunks.length - 1].entries.length;
      }
      if (random.chance(0.7)) done(chunks);
      else this.#life.after(this.#delayMs(), () => done(chunks));
    });
  }

  gap(_: ModelLog, fromOffset: number, toOffset: number, epoch: number) {
    this.#sim.count('gaps written for lost data');
    return gapOf(fromOffset, toOffset, epoch);
  }

  append(log: ModelLog, entry: Entry & { isRetention?: boolean }) {
    if (this.#truncations > 0) throw new Error('An append comes during a truncation');
    if (entry.isRetention) this.#sim.count('copies past retention');
    if (this.#life.isAdopting && entry.kind !== 'gap') this.#sim.count('batches adopted');
    log.append(entry);
    this.#next.logs.add(log);
    if (!this.#hasRound) this.#startRound();
  }

  afterSync(done: () => void) {
    if (this.#jobs.length > 0) this.#enqueue(() => this.#afterRound(done));
    else this.#afterRound(done);
  }

  #afterRound(done: () => void) {
    const waiters = this.#next.logs.size > 0 ? this.#next.waiters : this.#syncing;
    if (waiters) waiters.push(done);
    else this.#life.after(0, done);
  }

  #startRound() {
    this.#hasRound = true;
    this.#life.after(0, () => {
      const { logs, waiters } = this.#next;
      const ends = [...logs].map((log) => ({ log, end: log.endOffset }));
      this.#next = { logs: new Set(), waiters: [] };
      this.#syncing = waiters;
      this.#life.replica.onAppended(logs);
      this.#life.after(this.#delayMs(), () => {
        this.#syncing = undefined;
        for (const { log, end } of ends) log.durableEnd = end;
        this.#life.replica.onDurable(logs);
        for (const waiter of waiters) waiter();
        this.#hasRound = false;
        if (this.#next.logs.size > 0) this.#startRound();
      });
    });
  }

  #enqueue(job: () => void) {
    const work = () =>
      this.#life.after(this.#delayMs(), () => {
        this.#jobs[0]();
        this.#jobs.shift();
        if (this.#jobs.length > 0) work();
      });
    if (this.#jobs.push(job) === 1) work();
  }

  #delayMs() {
    return this.#sim.delayMs(this.#sim.weather.slowDisk, 300);
  }
}
