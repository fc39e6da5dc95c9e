/** Builds the dashboard's views of the cluster from the monitor's surveys, filtered by the user's rights. */
import { type Diagnosis, explainLag, totalsOf, type WatchedGroup } from '@metaq/admin/lag';
import type { SurveyedBroker } from '@metaq/admin/survey';
import type { Principal } from '@metaq/broker';
import { MetaqError, quote, type ReplicaStats, type TrafficSample } from '@metaq/common/protocol';
import { visibleWatchedGroup } from '../http/visibility.ts';
import { type ClusterMonitor, refreshMsAfter, type WatchedCluster } from '../monitor/cluster-monitor.ts';
import { ConsumptionRateTotals } from '../monitor/consumption-rates.ts';
import type { QueryResult, Staleness } from '../monitor/throttled-query.ts';
import { TopicRates, type WatchedTopic } from '../monitor/topic-rates.ts';
import type { ClusterSample } from '../monitor/traffic-history.ts';
import { type Viewer, viewerOf } from './viewer.ts';

export interface BrokerView extends Omit<SurveyedBroker, 'stats'> {
  /** These are the statistics of the broker's leader, or a text that says why they are missing. */
  stats: StatsView | string;
  consumedRate: number | null;
}

export interface TopicView extends WatchedTopic {
  consumedRate: number | null;
}

export interface StatsView extends Omit<ReplicaStats, 'topics' | 'pulses' | 'latencies'> {
  traffic: TrafficSample | null;
  storedBytes: number;
}

export interface GroupView extends Omit<WatchedGroup, 'partitions' | 'members' | 'topics'> {
  topics: string[];
  findings: Diagnosis['findings'];
}

export interface GroupDetail extends GroupView, Pick<WatchedGroup, 'members'>, Diagnosis {
  stale?: Staleness | undefined;
}

export interface GroupListing<Group> {
  /** This is `null` until the first survey of the groups has ended. */
  groups: Group[] | null;
  stale?: Staleness | undefined;
}

/** Lists the groups that read a topic, with their lag and rates in that topic only. */
export type TopicGroups = GroupListing<GroupView>;

export interface Overview {
  atMs: number;
  /** The page need not poll more often than this, because it would get the same survey again. */
  refreshMs: number;
  viewer: Viewer;
  /** These are the statistics of the replica that serves the page. */
  self: StatsView;
  /** Says why parts of the overview are missing or old. */
  problem: string | null;
  stale?: Staleness | undefined;
  /** Tells whether the sums over brokers may leave out a broker. */
  isPartial: boolean;
  /** This is empty if the cluster could not be surveyed. `traffic` and `topics` then describe `self` only. */
  brokers: BrokerView[];
  traffic: ClusterSample[];
  topics: TopicView[];
  /** All groups together finish this many messages each second. */
  consumedRate: number | null;
  /** This is `null` until the first survey of the groups has ended. */
  groups: GroupView[] | null;
  groupsAtMs: number | null;
}

/** A dashboard request waits this long for a survey, and is then answered without it. */
export const MAX_WAIT_MS = 800;
const SPARKLINE_POINTS = 40;

export async function overviewOf(
  own: ReplicaStats,
  monitor: ClusterMonitor,
  caller: Principal,
): Promise<Overview> {
  const problem =
    own.hasZooKeeper === null
      ? 'This broker runs without ZooKeeper, so it has no groups and shows only itself.'
      : 'This broker has lost ZooKeeper, so it shows only itself. Sends go on meanwhile, and groups stop if they have lost it too.';
  const unasked: QueryResult<never> = { problem };
  const [cluster, groups] = own.hasZooKeeper
    ? await Promise.all([monitor.cluster.read(MAX_WAIT_MS), monitor.groups.read(MAX_WAIT_MS)])
    : [unasked, unasked];
  const isAlone = own.hasZooKeeper === null;
  const { brokers, topics, traffic } = cluster.last?.value ?? clusterOf(own, !isAlone);
  const consumed = groups.last && consumedRatesOf(groups.last.value);
  const isMissing = ({ stats, state }: SurveyedBroker): boolean =>
    typeof stats === 'string' && state !== 'drained';
  return {
    atMs: own.nowMs as number,
    refreshMs: refreshMsAfter({ brokers, topics }),
    viewer: viewerOf(caller, topics),
    self: viewOfStats(own),
    problem: cluster.problem ?? groups.problem ?? null,
    stale: (cluster.stale?.ageMs ?? 0) > (groups.stale?.ageMs ?? 0) ? cluster.stale : groups.stale,
    isPartial: cluster.last ? brokers.some(isMissing) : !isAlone,
    brokers: brokers.map(({ stats, ...broker }) => ({
      ...broker,
      stats: typeof stats === 'string' ? stats : viewOfStats(stats),
      consumedRate: consumed?.of(broker.brokerId) ?? null,
    })),
    traffic,
    topics: topics
      .filter(({ topic }) => caller.maySubscribe(topic))
      .map((topic) => ({ ...topic, consumedRate: consumed?.of(topic.topic) ?? null })),
    consumedRate: consumed?.of() ?? null,
    groups:
      groups.last?.value
        .filter(({ group }) => caller.mayUseGroup(group))
        .map((group) => viewOfGroup(visibleWatchedGroup(group, caller))) ?? null,
    groupsAtMs: groups.last?.atMs ?? null,
  };
}

export async function groupsIn(
  topic: string,
  monitor: ClusterMonitor,
  caller: Principal,
): Promise<TopicGroups> {
  caller.checkSubscribe(topic);
  const { last, stale } = await monitor.groups.read(MAX_WAIT_MS);
  const readers = last?.value.filter(
    ({ group, topics }) => caller.mayUseGroup(group) && topics.some((each) => each.topic === topic),
  );
  return { groups: readers?.map((group) => viewOfGroup(inTopic(topic, group))) ?? null, stale };
}

/** Describes the cluster from the statistics of this replica alone, for when there is no survey. */
function clusterOf(own: ReplicaStats, isPartial: boolean): WatchedCluster {
  const names = own.topics.map(({ topic }) => topic).sort();
  const topics = new TopicRates().add({ topics: names, partialTopics: isPartial ? names : [] }, [own], 0);
  return { brokers: [], topics, traffic: own.pulses.map((sample) => ({ ...sample, isPartial })) };
}

export async function groupDetailOf(
  name: string,
  monitor: ClusterMonitor,
  caller: Principal,
): Promise<GroupDetail> {
  caller.checkGroup(name);
  const { last, problem, stale } = await monitor.groups.read(MAX_WAIT_MS);
  const group = last?.value.find(({ group }) => group === name);
  if (group) return { ...detailOf(visibleWatchedGroup(group, caller)), stale };
  if (problem) throw new MetaqError('ZOOKEEPER_UNAVAILABLE', problem);
  throw new MetaqError('UNKNOWN_GROUP', `There is no group ${quote(name)}.`);
}

/** Returns the group with its partitions and totals limited to one of its topics. */
function inTopic(topic: string, group: WatchedGroup): WatchedGroup {
  if (group.topics.length === 1) return group;
  const partitions = group.partitions.filter((each) => each.topic === topic);
  const topics = group.topics.filter((each) => each.topic === topic);
  return { ...group, ...totalsOf(partitions), topics, partitions, letterRate: null, history: [] };
}

function detailOf(group: WatchedGroup): GroupDetail {
  return { ...group, topics: group.topics.map(({ topic }) => topic), ...explainLag(group) };
}

/** Caches results by the identity of the argument, because many requests share one survey. */
function memoize<Key extends object, Result>(compute: (key: Key) => Result): (key: Key) => Result {
  const results = new WeakMap<Key, Result>();
  return (key) => results.get(key) ?? (results.set(key, compute(key)).get(key) as Result);
}

const consumedRatesOf = memoize((groups: WatchedGroup[]) => new ConsumptionRateTotals(groups));

const viewOfGroup = memoize((group: WatchedGroup): GroupView => {
  const { partitions: _, members: __, history, ...summary } = detailOf(group);
  return { ...summary, history: history.slice(-SPARKLINE_POINTS) };
});

function viewOfStats({ topics, pulses, latencies: _, ...rest }: ReplicaStats): StatsView {
  const storedBytes = topics.reduce((sum, topic) => sum + topic.storedBytes, 0);
  return { ...rest, traffic: pulses.at(-1) ?? null, storedBytes };
}
