import type { Admin } from '@metaq/admin';
import { GroupTrends, type WatchedGroup } from '@metaq/admin/lag';
import type { GroupLetters } from '@metaq/admin/letter-counter';
import type { SurveyedBroker } from '@metaq/admin/survey';
import type { ReplicaStats } from '@metaq/common/protocol';
import { Paced } from './paced.ts';
import { type ClusterPulse, PulseHistory } from './pulse-history.ts';
import { TopicTrends, type WatchedTopic } from './topic-trends.ts';

export interface WatchedCluster {
  brokers: SurveyedBroker[];
  topics: WatchedTopic[];
  pulses: ClusterPulse[];
}

const MIN_REST_MS = 1500;
/** These keep the surveys near a hundredth of the broker's time, however large the cluster is. */
const REST_MS_PER_TOPIC = 5;
const REST_MS_PER_NODE = 7;

/** What a broker sees of its cluster. Dashboards and scrapes share its surveys, and without them it does nothing. */
export class Lookout {
  readonly cluster: Paced<WatchedCluster>;
  readonly groups: Paced<WatchedGroup[]>;
  readonly letters: Paced<GroupLetters[]>;

  /** `nowMs` is the broker's clock, so that a brief jump of the system's does not wipe the groups' trends. */
  constructor(admin: () => Promise<Admin>, nowMs: () => number) {
    const topicTrends = new TopicTrends();
    const pulseHistory = new PulseHistory();
    this.cluster = new Paced(async () => {
      const survey = await (await admin()).surveyBrokers();
      const { brokers, atMs } = survey;
      return {
        brokers,
        topics: topicTrends.add(survey, vitalsOf(brokers), performance.now()),
        pulses: pulseHistory.add(brokers, atMs),
      };
    }, restMsAfter);
    const groupTrends = new GroupTrends();
    this.groups = new Paced(
      async () => groupTrends.add(await (await admin()).surveyGroups(), nowMs()),
      (groups) => Math.max(MIN_REST_MS, REST_MS_PER_NODE * nodesOf(groups)),
    );
    this.letters = new Paced(
      async () => (await admin()).countLetters(),
      (groups) => Math.max(MIN_REST_MS, REST_MS_PER_NODE * letterNodesOf(groups)),
    );
  }
}

export function restMsAfter({ brokers, topics }: Omit<WatchedCluster, 'pulses'>): number {
  return Math.max(MIN_REST_MS, REST_MS_PER_TOPIC * brokers.length * topics.length);
}

/** Of the leaders that answered. */
function vitalsOf(brokers: readonly SurveyedBroker[]): ReplicaStats[] {
  return brokers.flatMap(({ vitals }) => (typeof vitals === 'string' ? [] : [vitals]));
}

/** About how many of ZooKeeper's nodes a survey reads. */
function nodesOf(groups: readonly WatchedGroup[]): number {
  const partitions = groups.flatMap(({ partitions }) => partitions);
  return groups.length + partitions.length + partitions.filter(({ owner }) => owner !== null).length;
}

/** The same for a count of dead letters, where each span stands for a redrive's nodes. */
function letterNodesOf(groups: readonly GroupLetters[]): number {
  return groups
    .flatMap(({ sources }) => sources)
    .reduce((sum, { spans }) => sum + 3 + spans.length, groups.length);
}
