import { clearInterval, eventLoopUtilization, performance, setInterval } from '@metaq/common/async';
import type { ClusterClient } from '@metaq/common/client';
import { type Logger, messageOf, parsePartition } from '@metaq/common/protocol';
import {
  codecs,
  isRefused,
  type PartitionReport,
  paths,
  type RetriesNode,
  type ZooKeeperSession,
} from '@metaq/common/zookeeper';
import { type TopicPartition, topicPartitionOf } from '../topic-partition.ts';
import type { PartitionActivity } from './activity.ts';
import { PartitionActivitySampler } from './partition-meter.ts';

/** A partition that a member reads, and whose activity can be sampled. */
export interface ActivitySource {
  readonly claim: TopicPartition;
  activity(nowMs: number): PartitionActivity;
}

const SAMPLE_MS = 1000;
const SAMPLES_PER_WRITE = 2;
const MAX_PARTITIONS = 200;
/** A process counts as short of CPU when its event loop is busy for at least this share of the time. */
const CPU_BOUND_SHARE = 0.8;

/**
 * Publishes what this member's handlers are doing in one ephemeral node, from which the admin client explains a group's
 * lag. It writes at most every two seconds, one write at a time, and only after a change, so an idle member writes
 * nothing.
 */
export class MemberStatusReporter {
  readonly #cluster: ClusterClient;
  readonly #name: { group: string; consumerId: string };
  readonly #sources: () => readonly ActivitySource[];
  readonly #logger: Logger;
  readonly #meters = new WeakMap<ActivitySource, PartitionActivitySampler>();
  readonly #timer: NodeJS.Timeout;
  #samples = 0;
  #utilization = eventLoopUtilization();
  /** This is a moving average, so that one busy moment does not change the advice to operators. */
  #busyShare = 0;
  #written: { session: ZooKeeperSession; data: string } | undefined;
  #isWriting = false;

  constructor(
    cluster: ClusterClient,
    name: { group: string; consumerId: string },
    sources: () => readonly ActivitySource[],
    logger: Logger,
  ) {
    this.#cluster = cluster;
    this.#name = name;
    this.#sources = sources;
    this.#logger = logger;
    this.#timer = setInterval(() => this.#tick(), SAMPLE_MS).unref();
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #tick(): void {
    const nowMs = performance.now();
    const sources = this.#sources();
    const partitions = sources.flatMap((source) => this.#sample(source, nowMs) ?? []);
    if (this.#samples++ % SAMPLES_PER_WRITE !== 0) return;
    const data = codecs.retries.encode(nodeOf(partitions, this.#isCpuBound()));
    const { session, connected } = this.#cluster.registry;
    if (!session || !connected || this.#isWriting) return;
    const written = this.#written?.session === session ? this.#written.data : undefined;
    // A member without partitions creates no node, since that could bring back a group that has just been deleted.
    if (data !== written && (sources.length > 0 || written !== undefined))
      void this.#write(session, data, sources.length > 0);
  }

  #sample(source: ActivitySource, nowMs: number): PartitionReport | undefined {
    const meter = this.#meters.get(source) ?? new PartitionActivitySampler();
    this.#meters.set(source, meter);
    const activity = source.activity(nowMs);
    const isCutOff = this.#cluster.link(parsePartition(source.claim.partition).brokerId).status === 'down';
    if (isCutOff && !activity.oldestCall) activity.waitsFor ??= 'broker';
    const report = meter.sample(activity, nowMs);
    return report && { ...topicPartitionOf(source.claim), ...report };
  }

  #isCpuBound(): boolean {
    const before = this.#utilization;
    this.#utilization = eventLoopUtilization();
    this.#busyShare = (this.#busyShare + eventLoopUtilization(this.#utilization, before).utilization) / 2;
    return this.#busyShare >= CPU_BOUND_SHARE;
  }

  async #write(session: ZooKeeperSession, data: string, mayCreate: boolean): Promise<void> {
    const { group, consumerId } = this.#name;
    const path = paths.child(paths.retries(group), consumerId);
    this.#isWriting = true;
    try {
      await session.write(path, data).catch(async (error) => {
        if (!isRefused(error, 'no-node')) throw error;
        if (!mayCreate) return;
        await session.ensure(paths.retries(group));
        await session.create(path, data, { ephemeral: true });
      });
      this.#written = { session, data };
    } catch (error) {
      this.#logger.debug(this.#name, `The member's report could not be written. ${messageOf(error)}`);
    } finally {
      this.#isWriting = false;
    }
  }
}

/** Builds the report. If there are too many partitions for it, those with problems are kept. */
function nodeOf(all: PartitionReport[], isCpuBound: boolean): RetriesNode {
  const troubleOf = ({ retry, isHung, waitsFor, outcomes }: PartitionReport): number =>
    retry || isHung ? 2 : Number(Boolean(waitsFor ?? outcomes));
  const partitions = all.toSorted((a, b) => troubleOf(b) - troubleOf(a)).slice(0, MAX_PARTITIONS);
  return {
    retries: partitions.flatMap(({ topic, partition, retry }) =>
      retry ? [{ topic, partition, offset: retry.offset, attempt: retry.attempt }] : [],
    ),
    report: { isCpuBound: isCpuBound && all.length > 0, partitions },
  };
}
