/** What the page shows, cut down to what its user may see. */
import { type Diagnosis, explainLag, totalsOf, type WatchedGroup } from '@metaq/admin/lag';
import type { SurveyedBroker } from '@metaq/admin/survey';
import type { Principal } from '@metaq/broker';
import { MetaqError, quote, type ReplicaStats, type TrafficSample } from '@metaq/common/protocol';
import { visibleWatchedGroup } from '../http/visibility.ts';
import { type ClusterMonitor, refreshMsAfter, type WatchedCluster } from '../monitor/cluster-monitor.ts';
import { ConsumedRates } from '../monitor/consumed-rates.ts';
import type { QueryResult, Staleness } from '../monitor/throttled-query.ts';
import { TopicTrends, type WatchedTopic } from '../monitor/topic-trends.ts';
import type { ClusterSample } from '../monitor/traffic-history.ts';
import { type Viewer, viewerOf } from './viewer.ts';

export interface BrokerView extends Omit<SurveyedBroker, 'vitals'> {
  /** Those of its leader, or why there are none. */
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

/** The groups that read a topic, each with its figures in that topic alone. */
export interface TopicGroups {
  /** `null` until a survey of them has ended. */
  groups: GroupView[] | null;
  stale?: Staleness | undefined;
}

export interface Overview {
  atMs: number;
  /** To ask again sooner would give the same. */
  refreshMs: number;
  viewer: Viewer;
  /** The replica that answers. */
  self: StatsView;
  /** Why some of the rest is missing or old. */
  problem: string | null;
  stale?: Staleness | undefined;
  /** Whether sums over the brokers leave some out, or may. */
  isPartial: boolean;
  /** Empty if the cluster is not known. The pulses and topics are then those of `self`. */
  brokers: BrokerView[];
  traffic: ClusterSample[];
  topics: TopicView[];
  /** How many messages all groups finish each second. */
  consumedRate: number | null;
  /** `null` until a survey of them has ended. */
  groups: GroupView[] | null;
  groupsAtMs: number | null;
}

/** The page has its answer within a second, if need be without what is slow to come. */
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
  const isMissing = ({ vitals, state }: SurveyedBroker): boolean =>
    typeof vitals === 'string' && state !== 'drained';
  return {
    atMs: own.nowMs as number,
    refreshMs: refreshMsAfter({ brokers, topics }),
    viewer: viewerOf(caller, topics),
    self: viewOfStats(own),
    problem: cluster.problem ?? groups.problem ?? null,
    stale: (cluster.stale?.ageMs ?? 0) > (groups.stale?.ageMs ?? 0) ? cluster.stale : groups.stale,
    isPartial: cluster.last ? brokers.some(isMissing) : !isAlone,
    brokers: brokers.map(({ vitals, ...broker }) => ({
      ...broker,
      stats: typeof vitals === 'string' ? vitals : viewOfStats(vitals),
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

/** What one replica knows without a survey. */
function clusterOf(own: ReplicaStats, isPartial: boolean): WatchedCluster {
  const names = own.topics.map(({ topic }) => topic).sort();
  const topics = new TopicTrends().add({ topics: names, partialTopics: isPartial ? names : [] }, [own], 0);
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

/** The group as if it read only this one of its topics. */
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

const consumedRatesOf = memoize((groups: WatchedGroup[]) => new ConsumedRates(groups));

const viewOfGroup = memoize((group: WatchedGroup): GroupView => {
  const { partitions: _, members: __, history, ...summary } = detailOf(group);
  return { ...summary, history: history.slice(-SPARKLINE_POINTS) };
});

function viewOfStats({ topics, pulses, latencies: _, ...rest }: ReplicaStats): StatsView {
  const storedBytes = topics.reduce((sum, topic) => sum + topic.storedBytes, 0);
  return { ...rest, traffic: pulses.at(-1) ?? null, storedBytes };
}
