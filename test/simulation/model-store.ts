import type { FolderCount } from '../../packages/broker/src/cluster/rollback.ts';
import type {
  Chunk,
  Hole,
  LogBatch,
  ReplicaLogs,
} from '../../packages/broker/src/replication/core/environment.ts';
import { gapOf, ModelLog } from './model-log.ts';
import type { ReplicaInstance } from './replica-instance.ts';
import type { Simulation } from './simulation.ts';

type LogOffset = readonly { log: ModelLog; offset: number }[];

/** Topic 0 has two partitions, and the later ones have one. */
const PARTITIONS = [['a0', 'a1'], ['b0'], ['c0']];

/** A high watermark that is this old survives any crash. */
export const NOTED_WITHIN_MS = 300;

/** The model of a data folder, which outlives the replica's process. */
export class ModelDisk {
  readonly name: string;
  logs: ModelLog[] = [];
  /** A bit for each topic. */
  catalog = 0;
  /** Its side of the counter that tells a restored copy. */
  count: FolderCount | undefined;
  isFull = false;
  /** Whether it is so full that no round can end. */
  isStuck = false;

  constructor(name: string) {
    this.name = name;
  }

  get(key: string) {
    return this.logs.find((log) => log.key === key);
  }

  fill(isStuck: boolean) {
    this.isFull = true;
    this.isStuck = isStuck;
  }

  freeSpace() {
    this.isFull = false;
    this.isStuck = false;
  }

  copy(name = this.name) {
    return Object.assign(new ModelDisk(name), {
      logs: this.logs.map((log) => log.copy()),
      catalog: this.catalog,
      count: this.count && { ...this.count, storageId: name },
    });
  }

  host(catalog: number) {
    const keys = PARTITIONS.filter((_, topic) => catalog & ~this.catalog & (1 << topic)).flat();
    if (keys.length > 0) this.logs = [...this.logs, ...keys.map((key) => new ModelLog(key))];
    this.catalog |= catalog;
  }
}

/** Stands for `LogStoreAdapter` and the group commit, with their delays and their order of events. */
export class ModelStore implements ReplicaLogs {
  readonly #sim: Simulation;
  readonly #instance: ReplicaInstance;
  readonly #disk: ModelDisk;
  readonly #jobs: (() => void)[] = [];
  #next = { logs: new Set<ModelLog>(), waiters: [] as (() => void)[] };
  #syncing: (() => void)[] | undefined;
  #hasRound = false;
  #truncations = 0;

  constructor(sim: Simulation, instance: ReplicaInstance, disk: ModelDisk) {
    this.#sim = sim;
    this.#instance = instance;
    this.#disk = disk;
  }

  get isFull() {
    return this.#disk.isFull;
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

  ensureTopics(catalog: number) {
    this.#enqueue(() => this.#disk.host(catalog));
  }

  advanceHighWatermark(log: ModelLog, offset: number) {
    if (offset <= log.highWatermark) return;
    if (offset > log.durableEnd) throw new Error(`${log.key} is committed past what is durable`);
    const { nowMs } = this.#sim.clock;
    if (nowMs - log.committedAtMs >= NOTED_WITHIN_MS) log.storedHighWatermark = log.highWatermark;
    log.highWatermark = offset;
    log.committedAtMs = nowMs;
    if (this.#instance.replica.leadingEpoch === undefined)
      this.#sim.activeChecker.onCommitLearned(this.#instance, log);
  }

  truncate(cuts: LogOffset) {
    this.#truncations++;
    this.#enqueue(() => {
      this.#truncations--;
      this.#sim.count('truncations');
      for (const { log, offset } of cuts) {
        this.#sim.trace?.(`${this.#disk.name} cuts ${log.key} from ${log.endOffset} to ${offset}`);
        if (offset >= log.endOffset) throw new Error(`A cut of ${log.key} is past its end`);
        if (
          log.cells
            .slice(Math.max(offset, log.startOffset), log.highWatermark)
            .some((cell) => log.hasIntact(cell))
        )
          throw new Error(`${this.#disk.name} cuts messages of ${log.key} that it knows to be committed`);
        if (this.#instance.replica.status.role !== 'follower' && this.#sim.leader.instance === this.#instance)
          this.#sim.count('tails that a leader gave up');
        this.#sim.rollbackChecker?.onCut(this.#instance, log, offset);
        log.dropFrom(offset);
      }
    });
  }

  clearFloor(log: ModelLog) {
    log.floorOffset = 0;
  }

  patch(log: ModelLog, hole: Hole, batches: readonly LogBatch[], done: (hasHelped: boolean) => void) {
    this.#instance.after(this.#delayMs(), () => {
      const hasHelped = log.patch(hole, batches);
      if (hasHelped) this.#sim.count('repairs');
      done(hasHelped);
    });
  }

  read(wanted: LogOffset, done: (chunks: Chunk[]) => void) {
    const { random } = this.#sim;
    this.#instance.after(0, () => {
      const chunks: Chunk[] = [];
      let room = random.int(1, 12);
      for (const { log, offset } of wanted) {
        if (offset >= log.endOffset || room <= 0 || this.#instance.check(log, offset)) continue;
        chunks.push({ key: log.key, batches: log.read(offset, room) });
        room -= chunks[chunks.length - 1].batches.length;
      }
      if (random.chance(0.7)) done(chunks);
      else this.#instance.after(this.#delayMs(), () => done(chunks));
    });
  }

  createGap(_: ModelLog, fromOffset: number, toOffset: number, epoch: number) {
    this.#sim.count('gaps written for lost data');
    return gapOf(fromOffset, toOffset, epoch);
  }

  append(log: ModelLog, batch: LogBatch & { isRetention?: boolean }) {
    if (this.#truncations > 0) throw new Error('An append comes during a truncation');
    if (batch.isRetention) this.#sim.count('copies past retention');
    if (this.#instance.isAdopting && batch.kind !== 'gap') this.#sim.count('batches adopted');
    log.append(batch);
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
    else this.#instance.after(0, done);
  }

  #startRound() {
    this.#hasRound = true;
    this.#instance.after(0, () => {
      const { logs, waiters } = this.#next;
      const ends = [...logs].map((log) => ({ log, end: log.endOffset }));
      this.#next = { logs: new Set(), waiters: [] };
      this.#syncing = waiters;
      this.#instance.replica.onAppended(logs);
      this.#afterWrite(() => {
        this.#syncing = undefined;
        for (const { log, end } of ends) log.durableEnd = end;
        this.#instance.replica.onDurable(logs);
        for (const waiter of waiters) waiter();
        this.#hasRound = false;
        if (this.#next.logs.size > 0) this.#startRound();
      });
    });
  }

  #afterWrite(done: () => void) {
    if (this.#disk.isStuck) this.#instance.after(100, () => this.#afterWrite(done));
    else this.#instance.after(this.#delayMs(), done);
  }

  #enqueue(job: () => void) {
    const work = () =>
      this.#instance.after(this.#delayMs(), () => {
        this.#jobs[0]();
        this.#jobs.shift();
        if (this.#jobs.length > 0) work();
      });
    if (this.#jobs.push(job) === 1) work();
  }

  #delayMs() {
    return this.#sim.delayMs(this.#sim.faultRates.slowDisk, 300);
  }
}
