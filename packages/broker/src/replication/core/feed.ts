import { commonEnd, gapIn, hasAcceptedLossSince } from './history.ts';
import type { Ack, Fitness, LogSummary, Prepare, Report } from './messages.ts';
import { averageWaitMs, Pace } from './pace.ts';
import type { SetState } from './set-state.ts';
import type { Chunk, ReplicaLog, ReplicaName, Wanted } from './world.ts';

/** A report, with its logs by key. */
export interface Reported extends Omit<Report, 'logs'> {
  logs: ReadonlyMap<string, LogSummary>;
}

interface Sent {
  number: number;
  sentMs: number;
  bytes: number;
  ends: Wanted[];
  /** When the leader had nothing more than this, if there was such a time. */
  wasAllAtMs: number | undefined;
}

interface Stream {
  readonly ticket: string;
  readonly sentEnds: WeakMap<ReplicaLog, number>;
  /** The high watermark that the replica knows, for each log of which it has been sent more than that. */
  readonly toldEnds: Map<ReplicaLog, number>;
  /** Logs with something to send. The one served longest ago comes first. */
  readonly behind: Set<ReplicaLog>;
  readonly unacknowledged: Sent[];
  lastNumber: number;
  catalog: unknown;
  /** The number of the `prepare` that is still to be acknowledged. */
  preparing: number | undefined;
  isReading: boolean;
}

const MAX_UNACKNOWLEDGED = 8;
/** A send is larger than 1 MiB only if its one batch is. */
const MAX_UNACKNOWLEDGED_BYTES = 16 * 2 ** 20;
const REPEAT_MS = 200;

/** A leader's link to one replica: it learns what that replica holds, and then sends it the rest. */
export class Feed {
  readonly peer: ReplicaName;
  /** What the replica held when it began to follow, until the stream starts. */
  report: Reported | undefined;
  /** It has synced all that the leader held at this time. */
  caughtUpMs: number;
  /** Whether it has caught up on this stream at least once. */
  isLive = false;
  /** Whether a stream has started in this epoch, so that the replica's logs have been compared with the leader's. */
  hasStarted = false;
  /** When the replica last said that its disk is full. */
  fullMs = Number.NEGATIVE_INFINITY;
  isSoughtByClients = false;
  /** The moving average of `waitMs`. */
  usualWaitMs = 0;
  readonly pace: Pace;
  readonly #state: SetState;
  readonly #epoch: number;
  #syncedEnds = new WeakMap<ReplicaLog, number>();
  #link = 0;
  #stream: Stream | undefined;
  #sentMs = 0;
  #ackedMs = 0;

  constructor(state: SetState, epoch: number, peer: ReplicaName, caughtUpMs: number) {
    this.#state = state;
    this.#epoch = epoch;
    this.peer = peer;
    this.caughtUpMs = caughtUpMs;
    this.pace = new Pace(state.world.settings.sessionTimeoutMs);
    this.restart();
  }

  /** How long the leader has waited for the oldest acknowledgement that the replica owes. */
  get waitMs(): number {
    const oldest = this.#stream?.unacknowledged[0];
    if (!oldest) return 0;
    // Full messages queue behind each other on a busy network, and that is not the replica's fault.
    const isFullMessage = oldest.ends.length > 0 && oldest.wasAllAtMs === undefined;
    return this.#state.nowMs - Math.max(oldest.sentMs, isFullMessage ? this.#ackedMs : 0);
  }

  /** How much of the leader's log the replica has synced. */
  syncedEnd(log: ReplicaLog): number {
    return this.#syncedEnds.get(log) ?? 0;
  }

  restart(): void {
    this.stop();
    this.#link++;
    this.#probe();
  }

  stop(): void {
    this.#stream = undefined;
    this.report = undefined;
    this.isLive = false;
  }

  onReport(report: Report): void {
    if (report.epoch !== this.#epoch || report.link !== this.#link || this.#stream) return;
    this.#noteFitness(report);
    this.report = { ...report, logs: new Map(report.logs.map((log) => [log.key, log])) };
  }

  onReset(ticket: string): void {
    if (ticket !== this.#stream?.ticket) return;
    this.pace.onRestart();
    this.restart();
  }

  /** Tells a replica that has reported where to cut. The leader's own logs must be final by now. */
  start(): void {
    const { report } = this;
    if (!report) return;
    const { logs, settings } = this.#state.world;
    this.report = undefined;
    this.hasStarted = true;
    const sharedEnds = logs.all().map((log) => [log, commonEnd(log, report.logs.get(log.key))] as const);
    this.#syncedEnds = new WeakMap(sharedEnds);

    const cuts = [...report.logs.values()].flatMap(({ key, endOffset }): [string, number][] => {
      const log = logs.get(key);
      const offset = log ? this.syncedEnd(log) : 0;
      return offset < endOffset ? [[key, offset]] : [];
    });
    const acceptedLosses = cuts.flatMap(([key]) => {
      const log = logs.get(key);
      const isAccepted =
        settings.acceptsLoss || (log && hasAcceptedLossSince(log, report.logs.get(key) as LogSummary));
      return isAccepted ? [key] : [];
    });
    const toldEnds = sharedEnds.flatMap(([log, sharedEnd]) => {
      const toldEnd = report.logs.get(log.key)?.highWatermark ?? 0;
      return toldEnd < sharedEnd ? [[log, toldEnd] as const] : [];
    });
    this.#stream = {
      ticket: report.ticket,
      sentEnds: new WeakMap(sharedEnds),
      toldEnds: new Map(toldEnds),
      behind: new Set(logs.all().filter((log) => log.endOffset > this.syncedEnd(log))),
      unacknowledged: [],
      lastNumber: 0,
      catalog: undefined,
      preparing: undefined,
      isReading: false,
    };
    this.#prepare(this.#stream, { cuts, acceptedLosses });
  }

  onAppended(logs: Iterable<ReplicaLog>): void {
    for (const log of logs) this.#stream?.behind.add(log);
    this.#pump();
  }

  /** Gives the logs of which the replica has now synced more. */
  onAck(ack: Ack): ReplicaLog[] {
    const { ticket, number } = ack;
    const stream = this.#stream;
    if (ticket !== stream?.ticket) return [];
    this.#noteFitness(ack);
    this.#ackedMs = this.#state.nowMs;
    const advanced: ReplicaLog[] = [];
    while ((stream.unacknowledged[0]?.number ?? Number.POSITIVE_INFINITY) <= number) {
      const { ends, wasAllAtMs } = stream.unacknowledged.shift() as Sent;
      for (const { log, offset } of ends) {
        this.#syncedEnds.set(log, offset);
        advanced.push(log);
      }
      this.caughtUpMs = Math.max(this.caughtUpMs, wasAllAtMs ?? this.caughtUpMs);
      this.isLive ||= wasAllAtMs !== undefined;
    }
    if (stream.preparing !== undefined && number >= stream.preparing) {
      stream.preparing = undefined;
      if (stream.behind.size === 0) this.#send(stream, [], this.#state.nowMs);
    }
    this.#pump();
    return advanced;
  }

  tick(): void {
    const { nowMs, world } = this.#state;
    this.usualWaitMs = averageWaitMs(this.usualWaitMs, this.waitMs);
    this.#pump();
    this.sendHighWatermarks();
    if (nowMs - this.#sentMs < Math.min(REPEAT_MS, world.settings.sessionTimeoutMs / 8)) return;
    if (this.#stream) this.#sendHeartbeat(this.#stream);
    else this.#probe();
  }

  /** High watermarks travel with the next batches. This sends those that no batch has come to carry. */
  sendHighWatermarks(): void {
    const stream = this.#stream;
    if (stream && [...stream.toldEnds].some(([log, toldEnd]) => committedAndSent(stream, log) > toldEnd))
      this.#sendHeartbeat(stream);
  }

  #noteFitness({ isFull, isSoughtByClients = false }: Fitness): void {
    if (isFull) this.fullMs = this.#state.nowMs;
    this.isSoughtByClients = isSoughtByClients;
  }

  #sendHeartbeat(stream: Stream): void {
    const isAll = stream.behind.size === 0 && stream.preparing === undefined;
    this.#send(stream, [], isAll ? this.#state.nowMs : undefined);
  }

  #probe(): void {
    this.#sentMs = this.#state.nowMs;
    this.#state.world.send(this.peer, { type: 'probe', epoch: this.#epoch, link: this.#link });
  }

  #prepare(stream: Stream, cuts: Pick<Prepare, 'cuts' | 'acceptedLosses'>): void {
    const { world } = this.#state;
    stream.catalog = world.logs.catalog();
    stream.preparing = ++stream.lastNumber;
    this.#sentMs = this.#state.nowMs;
    world.send(this.peer, {
      type: 'prepare',
      ticket: stream.ticket,
      number: stream.lastNumber,
      catalog: stream.catalog,
      ...cuts,
    });
  }

  #pump(): void {
    const stream = this.#stream;
    if (!stream || stream.isReading || stream.preparing !== undefined) return;
    const { world, nowMs } = this.#state;
    if (stream.catalog !== world.logs.catalog()) {
      this.#prepare(stream, { cuts: [] });
    } else if (stream.behind.size > 0 && hasRoom(stream)) {
      const wanted = [...stream.behind].map((log) => ({
        log,
        offset: stream.sentEnds.get(log) ?? 0,
        end: log.endOffset,
      }));
      stream.isReading = true;
      world.logs.read(wanted, (chunks) => this.#onRead(stream, wanted, chunks, nowMs));
    }
  }

  #onRead(stream: Stream, wanted: (Wanted & { end: number })[], read: Chunk[], startedMs: number): void {
    if (stream !== this.#stream) return;
    stream.isReading = false;
    const byKey = new Map(read.map((chunk) => [chunk.key, chunk]));
    const chunks: Chunk[] = [];
    const ends: Wanted[] = [];
    let isAll = true;
    for (const { log, offset, end } of wanted) {
      const chunk = byKey.get(log.key) ?? this.#overLostHole(log, offset);
      const sentEnd = chunk?.entries.at(-1)?.endOffset ?? offset;
      if (chunk) {
        chunks.push(chunk);
        ends.push({ log, offset: sentEnd });
        stream.sentEnds.set(log, sentEnd);
        if (!stream.toldEnds.has(log)) stream.toldEnds.set(log, offset);
      }
      if (chunk || sentEnd >= log.endOffset) stream.behind.delete(log);
      if (sentEnd < log.endOffset) stream.behind.add(log);
      isAll &&= sentEnd >= end;
    }
    // With nothing to send, it waits at a hole for a repair, and the next tick tries again.
    if (chunks.length === 0) return;
    this.#send(stream, chunks, isAll ? startedMs : undefined, ends);
    this.#pump();
  }

  #overLostHole(log: ReplicaLog, offset: number): Chunk | undefined {
    const hole = log.holes.find(
      ({ fromOffset, toOffset, isLost }) => isLost && fromOffset <= offset && offset < toOffset,
    );
    return (
      hole && { key: log.key, entries: [gapIn(this.#state.world.logs, log, log, offset, hole.toOffset)] }
    );
  }

  #send(stream: Stream, chunks: Chunk[], wasAllAtMs: number | undefined, ends: Wanted[] = []): void {
    const number = ++stream.lastNumber;
    // Heartbeats to a silent replica must not pile up here.
    if (ends.length > 0 || stream.unacknowledged.length < 2 * MAX_UNACKNOWLEDGED) {
      let bytes = 0;
      for (const chunk of chunks) bytes += chunk.bytes ?? 0;
      stream.unacknowledged.push({ number, sentMs: this.#state.nowMs, bytes, ends, wasAllAtMs });
    }
    this.#sentMs = this.#state.nowMs;
    this.#state.world.send(this.peer, {
      type: 'append',
      ticket: stream.ticket,
      number,
      chunks,
      isAll: wasAllAtMs !== undefined,
      highWatermarks: takeHighWatermarks(stream),
    });
  }
}

function hasRoom({ unacknowledged }: Stream): boolean {
  if (unacknowledged.length >= MAX_UNACKNOWLEDGED) return false;
  return unacknowledged.reduce((sum, { bytes }) => sum + bytes, 0) < MAX_UNACKNOWLEDGED_BYTES;
}

function committedAndSent(stream: Stream, log: ReplicaLog): number {
  return Math.min(log.highWatermark, stream.sentEnds.get(log) ?? 0);
}

/** The high watermarks that the replica has yet to hear of. They count as told from now on. */
function takeHighWatermarks(stream: Stream): [key: string, offset: number][] {
  const news: [string, number][] = [];
  for (const [log, toldEnd] of stream.toldEnds) {
    const end = committedAndSent(stream, log);
    if (end <= toldEnd) continue;
    news.push([log.key, end]);
    if (end === stream.sentEnds.get(log)) stream.toldEnds.delete(log);
    else stream.toldEnds.set(log, end);
  }
  return news;
}
