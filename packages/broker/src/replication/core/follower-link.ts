import type { Chunk, LogOffset, ReplicaLog, StorageId } from './environment.ts';
import { divergenceOffset, gapWithinEpoch, hasAcceptedLossSince } from './history.ts';
import type { DiskRoom, FollowerHealth, LogSummary, ReplicaMessage } from './messages.ts';
import type { ReplicaSetState } from './replica-set-state.ts';
import { averageWaitMs, SlowFollowerDetector } from './slow-follower-detector.ts';

/** A follower's answer to a probe, with its logs indexed by key. */
export interface FollowerReport extends Omit<ReplicaMessage<'report'>, 'logs'> {
  logs: ReadonlyMap<string, LogSummary>;
}

/** The offsets of a log that the follower lacked when a read began. */
type ReadRange = LogOffset & { end: number };

interface SentMessage {
  number: number;
  sentMs: number;
  bytes: number;
  ends: LogOffset[];
  /** If this message left the follower with all that the leader held, the time at which that was so. */
  wasAllAtMs: number | undefined;
}

/** The numbered messages that the leader sends to a follower after one report. */
interface AppendStream {
  readonly ticket: string;
  readonly sentEnds: WeakMap<ReplicaLog, number>;
  /** The last high watermark sent to the follower, for each log in which it has been sent batches past that offset. */
  readonly knownWatermarks: Map<ReplicaLog, number>;
  /** The logs that have batches still to be sent. The log that was served longest ago comes first. */
  readonly behind: Set<ReplicaLog>;
  readonly unacknowledged: SentMessage[];
  lastNumber: number;
  catalog: unknown;
  /** The number of the `prepare` that is still to be acknowledged. */
  preparing: number | undefined;
  isReading: boolean;
}

const MAX_UNACKNOWLEDGED = 8;
/** One message exceeds 1 MiB only if it holds a single batch that does. */
const MAX_UNACKNOWLEDGED_BYTES = 16 * 2 ** 20;
const REPEAT_MS = 200;

/**
 * The leader's link to one follower. It probes for the follower's logs, tells it where to truncate, and then pushes
 * batches to it. It owns the offsets that have been sent to the follower and those that the follower has synced.
 */
export class FollowerLink {
  readonly peer: StorageId;
  /** The follower's answer to the last probe. It is kept only until the stream starts. */
  report: FollowerReport | undefined;
  /** The follower has synced everything that the leader held at this time. */
  caughtUpMs: number;
  /** Whether the follower has caught up at least once on the current stream. */
  hasCaughtUp = false;
  /** Whether a stream has started in this epoch, which means that the follower's logs were compared with the leader's. */
  hasStarted = false;
  isSoughtByClients = false;
  /** The room on the follower's disk, as of its last acknowledgement. */
  room: DiskRoom | undefined;
  /** The moving average of `waitMs`. */
  usualWaitMs = 0;
  readonly speed: SlowFollowerDetector;
  readonly #state: ReplicaSetState;
  readonly #epoch: number;
  #syncedEnds = new WeakMap<ReplicaLog, number>();
  #linkNumber = 0;
  #stream: AppendStream | undefined;
  #fullMs = Number.NEGATIVE_INFINITY;
  #sentMs = 0;
  #ackedMs = 0;

  constructor(state: ReplicaSetState, epoch: number, peer: StorageId, caughtUpMs: number) {
    this.#state = state;
    this.#epoch = epoch;
    this.peer = peer;
    this.caughtUpMs = caughtUpMs;
    this.speed = new SlowFollowerDetector(state.env.settings.sessionTimeoutMs);
    this.restart();
  }

  /** How long the leader has been waiting for the follower's oldest outstanding acknowledgement. */
  get waitMs(): number {
    const oldest = this.#stream?.unacknowledged[0];
    if (!oldest) return 0;
    // Full-size messages queue behind each other on a busy network, so their wait counts from the previous ack.
    const isFullMessage = oldest.ends.length > 0 && oldest.wasAllAtMs === undefined;
    return this.#state.nowMs - Math.max(oldest.sentMs, isFullMessage ? this.#ackedMs : 0);
  }

  /** Whether the follower has stored the leader's current catalog of topics. */
  get hasCatalog(): boolean {
    const stream = this.#stream;
    return (
      stream !== undefined &&
      stream.preparing === undefined &&
      stream.catalog === this.#state.env.logs.catalog()
    );
  }

  /** Returns the offset up to which the follower has synced the leader's log. */
  syncedEnd(log: ReplicaLog): number {
    return this.#syncedEnds.get(log) ?? 0;
  }

  /** Whether the follower has said within the last `ms` that its disk is full. */
  wasFullWithin(ms: number): boolean {
    return this.#state.nowMs - this.#fullMs <= ms;
  }

  restart(): void {
    this.stop();
    this.#linkNumber++;
    this.#probe();
  }

  stop(): void {
    this.#stream = undefined;
    this.report = undefined;
    this.hasCaughtUp = false;
  }

  onReport(report: ReplicaMessage<'report'>): void {
    if (report.epoch !== this.#epoch || report.link !== this.#linkNumber || this.#stream) return;
    this.#recordHealth(report);
    this.report = { ...report, logs: new Map(report.logs.map((log) => [log.key, log])) };
  }

  onReset(ticket: string): void {
    if (ticket !== this.#stream?.ticket) return;
    this.speed.onRestart();
    this.restart();
  }

  /** Starts the stream to a follower that has reported, by telling it where to truncate. Leader recovery must be over. */
  start({ isCaughtUp = false } = {}): void {
    const { report } = this;
    if (!report) return;
    if (isCaughtUp) this.caughtUpMs = this.#state.nowMs;
    const { logs, settings } = this.#state.env;
    this.report = undefined;
    this.hasStarted = true;
    const sharedEnds = new Map<ReplicaLog, number>();
    const knownWatermarks = new Map<ReplicaLog, number>();
    for (const log of logs.all()) {
      const theirs = report.logs.get(log.key);
      const [sharedEnd, known] = [divergenceOffset(log, theirs), theirs?.highWatermark ?? 0];
      sharedEnds.set(log, sharedEnd);
      if (known < sharedEnd) knownWatermarks.set(log, known);
    }
    this.#syncedEnds = new WeakMap(sharedEnds);

    const cuts: [string, number][] = [];
    const acceptedLosses: string[] = [];
    for (const [key, theirs] of report.logs) {
      const log = logs.get(key);
      const offset = log ? this.syncedEnd(log) : 0;
      if (offset >= theirs.endOffset) continue;
      cuts.push([key, offset]);
      if (settings.acceptsLoss || (log && hasAcceptedLossSince(log, theirs))) acceptedLosses.push(key);
    }

    this.#stream = {
      ticket: report.ticket,
      sentEnds: new WeakMap(sharedEnds),
      knownWatermarks,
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
    this.#sendMore();
  }

  /** Returns the logs in which the follower's synced offset has advanced. */
  onAck(ack: ReplicaMessage<'ack'>): ReplicaLog[] {
    const { ticket, number } = ack;
    const stream = this.#stream;
    if (ticket !== stream?.ticket) return [];
    this.#recordHealth(ack);
    this.#ackedMs = this.#state.nowMs;
    const advanced: ReplicaLog[] = [];
    while ((stream.unacknowledged[0]?.number ?? Number.POSITIVE_INFINITY) <= number) {
      const { ends, wasAllAtMs } = stream.unacknowledged.shift() as SentMessage;
      for (const { log, offset } of ends) {
        this.#syncedEnds.set(log, offset);
        advanced.push(log);
      }
      this.caughtUpMs = Math.max(this.caughtUpMs, wasAllAtMs ?? this.caughtUpMs);
      this.hasCaughtUp ||= wasAllAtMs !== undefined;
    }
    if (stream.preparing !== undefined && number >= stream.preparing) {
      stream.preparing = undefined;
      if (stream.behind.size === 0) this.#send(stream, [], this.#state.nowMs);
    }
    this.#sendMore();
    return advanced;
  }

  tick(): void {
    const { nowMs, env } = this.#state;
    this.usualWaitMs = averageWaitMs(this.usualWaitMs, this.waitMs);
    this.#sendMore();
    this.sendHighWatermarks();
    if (nowMs - this.#sentMs < Math.min(REPEAT_MS, env.settings.sessionTimeoutMs / 8)) return;
    if (this.#stream) this.#sendHeartbeat(this.#stream);
    else this.#probe();
  }

  /** High watermarks normally travel with the next batches. This sends a heartbeat for those that are still unsent. */
  sendHighWatermarks(): void {
    const stream = this.#stream;
    if (stream && [...stream.knownWatermarks].some(([log, known]) => committedAndSent(stream, log) > known))
      this.#sendHeartbeat(stream);
  }

  #recordHealth({ isFull, room, isSoughtByClients = false }: FollowerHealth): void {
    if (isFull) this.#fullMs = this.#state.nowMs;
    this.room = room;
    this.isSoughtByClients = isSoughtByClients;
  }

  #sendHeartbeat(stream: AppendStream): void {
    const isAll = stream.behind.size === 0 && stream.preparing === undefined;
    this.#send(stream, [], isAll ? this.#state.nowMs : undefined);
  }

  #probe(): void {
    this.#sentMs = this.#state.nowMs;
    this.#state.env.send(this.peer, { type: 'probe', epoch: this.#epoch, link: this.#linkNumber });
  }

  #prepare(stream: AppendStream, cuts: Pick<ReplicaMessage<'prepare'>, 'cuts' | 'acceptedLosses'>): void {
    const { env } = this.#state;
    stream.catalog = env.logs.catalog();
    stream.preparing = ++stream.lastNumber;
    this.#sentMs = this.#state.nowMs;
    const { ticket, lastNumber: number, catalog } = stream;
    env.send(this.peer, { type: 'prepare', ticket, number, catalog, ...cuts });
  }

  #sendMore(): void {
    const stream = this.#stream;
    if (!stream || stream.isReading || stream.preparing !== undefined) return;
    const { env, nowMs } = this.#state;
    if (stream.catalog !== env.logs.catalog()) {
      this.#prepare(stream, { cuts: [] });
    } else if (stream.behind.size > 0 && hasRoom(stream)) {
      const wanted = [...stream.behind].map((log) => ({
        log,
        offset: stream.sentEnds.get(log) ?? 0,
        end: log.endOffset,
      }));
      stream.isReading = true;
      env.logs.read(wanted, (chunks) => this.#onRead(stream, wanted, chunks, nowMs));
    }
  }

  #onRead(stream: AppendStream, wanted: ReadRange[], read: Chunk[], startedMs: number): void {
    if (stream !== this.#stream) return;
    stream.isReading = false;
    const byKey = new Map(read.map((chunk) => [chunk.key, chunk]));
    const chunks: Chunk[] = [];
    const ends: LogOffset[] = [];
    let isAll = true;
    for (const { log, offset, end } of wanted) {
      const chunk = byKey.get(log.key) ?? this.#gapOverLostHole(log, offset);
      const sentEnd = chunk?.batches.at(-1)?.endOffset ?? offset;
      if (chunk) {
        chunks.push(chunk);
        ends.push({ log, offset: sentEnd });
        stream.sentEnds.set(log, sentEnd);
        if (!stream.knownWatermarks.has(log)) stream.knownWatermarks.set(log, offset);
      }
      if (chunk || sentEnd >= log.endOffset) stream.behind.delete(log);
      if (sentEnd < log.endOffset) stream.behind.add(log);
      isAll &&= sentEnd >= end;
    }
    // The next batch is damaged and has to be repaired first. The next tick tries again.
    if (chunks.length === 0) return;
    this.#send(stream, chunks, isAll ? startedMs : undefined, ends);
    this.#sendMore();
  }

  #gapOverLostHole(log: ReplicaLog, offset: number): Chunk | undefined {
    const hole = log.holes.find(
      ({ fromOffset, toOffset, isLost }) => isLost && fromOffset <= offset && offset < toOffset,
    );
    if (!hole) return undefined;
    const gap = gapWithinEpoch(this.#state.env.logs, log, log, offset, hole.toOffset);
    return { key: log.key, batches: [gap] };
  }

  #send(stream: AppendStream, chunks: Chunk[], wasAllAtMs: number | undefined, ends: LogOffset[] = []): void {
    const number = ++stream.lastNumber;
    // Only a bounded number of heartbeats is tracked, or they would pile up while the follower is silent.
    if (ends.length > 0 || stream.unacknowledged.length < 2 * MAX_UNACKNOWLEDGED) {
      let bytes = 0;
      for (const chunk of chunks) bytes += chunk.bytes ?? 0;
      stream.unacknowledged.push({ number, sentMs: this.#state.nowMs, bytes, ends, wasAllAtMs });
    }
    this.#sentMs = this.#state.nowMs;
    this.#state.env.send(this.peer, {
      type: 'append',
      ticket: stream.ticket,
      number,
      chunks,
      isAll: wasAllAtMs !== undefined,
      highWatermarks: takeHighWatermarks(stream),
    });
  }
}

function hasRoom({ unacknowledged }: AppendStream): boolean {
  if (unacknowledged.length >= MAX_UNACKNOWLEDGED) return false;
  return unacknowledged.reduce((sum, { bytes }) => sum + bytes, 0) < MAX_UNACKNOWLEDGED_BYTES;
}

function committedAndSent(stream: AppendStream, log: ReplicaLog): number {
  return Math.min(log.highWatermark, stream.sentEnds.get(log) ?? 0);
}

/** Returns the high watermarks that the follower does not know yet, and records them as sent. */
function takeHighWatermarks(stream: AppendStream): [key: string, offset: number][] {
  const updates: [string, number][] = [];
  for (const [log, known] of stream.knownWatermarks) {
    const end = committedAndSent(stream, log);
    if (end <= known) continue;
    updates.push([log.key, end]);
    if (end === stream.sentEnds.get(log)) stream.knownWatermarks.delete(log);
    else stream.knownWatermarks.set(log, end);
  }
  return updates;
}
