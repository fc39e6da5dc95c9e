import type { Admin } from '@metaq/admin';
import { GroupLagTrends, type WatchedGroup } from '@metaq/admin/lag';
import type { GroupLetters } from '@metaq/admin/letter-counter';
import type { SurveyedBroker } from '@metaq/admin/survey';
import type { ReplicaStats } from '@metaq/common/protocol';
import { ThrottledQueryCache } from './throttled-query.ts';
import { TopicRates, type WatchedTopic } from './topic-rates.ts';
import { type ClusterSample, TrafficHistory } from './traffic-history.ts';

export interface WatchedCluster {
  brokers: SurveyedBroker[];
  topics: WatchedTopic[];
  traffic: ClusterSample[];
}

const MIN_REFRESH_MS = 1500;
/** These factors keep the surveys at about one percent of the broker's time, however large the cluster is. */
const REFRESH_MS_PER_TOPIC = 5;
const REFRESH_MS_PER_NODE = 7;

/** Surveys the cluster's brokers, groups and dead letters on demand. Dashboards and scrapes share its results. */
export class ClusterMonitor {
  readonly cluster: ThrottledQueryCache<WatchedCluster>;
  readonly groups: ThrottledQueryCache<WatchedGroup[]>;
  readonly letters: ThrottledQueryCache<GroupLetters[]>;

  /** `nowMs` reads the broker's steady clock, so that a brief jump of the system's clock wipes no history. */
  constructor(admin: () => Promise<Admin>, nowMs: () => number) {
    const topicTrends = new TopicRates();
    const trafficHistory = new TrafficHistory();
    const groupTrends = new GroupLagTrends();
    const surveyBrokers = async (): Promise<WatchedCluster> => {
      const survey = await (await admin()).surveyBrokers(nowMs);
      const { brokers } = survey;
      const topics = topicTrends.add(survey, leaderStatsOf(brokers), performance.now());
      return { brokers, topics, traffic: trafficHistory.add(brokers, survey.atMs) };
    };
    const surveyGroups = async (): Promise<WatchedGroup[]> =>
      groupTrends.add(await (await admin()).surveyGroups(), nowMs());
    const countLetters = async (): Promise<GroupLetters[]> => (await admin()).countLetters();
    this.cluster = new ThrottledQueryCache(surveyBrokers, refreshMsAfter, nowMs);
    this.groups = new ThrottledQueryCache(surveyGroups, (groups) => refreshMsFor(nodesOf(groups)), nowMs);
    this.letters = new ThrottledQueryCache(
      countLetters,
      (groups) => refreshMsFor(letterNodesOf(groups)),
      nowMs,
    );
  }
}

export function refreshMsAfter({ brokers, topics }: Omit<WatchedCluster, 'traffic'>): number {
  return Math.max(MIN_REFRESH_MS, REFRESH_MS_PER_TOPIC * brokers.length * topics.length);
}

function refreshMsFor(nodeCount: number): number {
  return Math.max(MIN_REFRESH_MS, REFRESH_MS_PER_NODE * nodeCount);
}

/** Returns the statistics of the leaders that answered the survey. */
function leaderStatsOf(brokers: readonly SurveyedBroker[]): ReplicaStats[] {
  return brokers.flatMap(({ stats }) => (typeof stats === 'string' ? [] : [stats]));
}

/** Estimates how many ZooKeeper nodes a survey of the groups reads. */
function nodesOf(groups: readonly WatchedGroup[]): number {
  const partitions = groups.flatMap(({ partitions }) => partitions);
  return groups.length + partitions.length + partitions.filter(({ owner }) => owner !== null).length;
}

/** Estimates how many ZooKeeper nodes a count of dead letters reads. Each span stands for the nodes of a redrive. */
function letterNodesOf(groups: readonly GroupLetters[]): number {
  return groups
    .flatMap(({ sources }) => sources)
    .reduce((sum, { spans }) => sum + 3 + spans.length, groups.length);
}
