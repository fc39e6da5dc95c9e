/** What the page shows, cut down to what its user may see. */
import type { SurveyedBroker } from '@metaq/admin/survey';
import type { Principal } from '@metaq/broker';
import type { Pulse, Vitals } from '@metaq/common/protocol';
import { asSeenBy, type WatchedGroup } from '../lookout/group-trends.ts';
import { type Lookout, restMsAfter, vitalsOf } from '../lookout/lookout.ts';
import type { Reading } from '../lookout/paced.ts';
import { TopicTrends, type WatchedTopic } from '../lookout/topic-trends.ts';
import { type Diagnosis, diagnose } from './diagnosis.ts';
import { mergePulses } from './pulses.ts';

export interface BrokerView extends Omit<SurveyedBroker, 'vitals'> {
  /** Those of its leader, or why there are none. */
  vitals: VitalsView | string;
}

export interface VitalsView extends Omit<Vitals, 'topics' | 'pulses' | 'latencies'> {
  pulse: Pulse | null;
  storedBytes: number;
}

export interface GroupView extends Omit<WatchedGroup, 'partitions' | 'members' | 'topics'> {
  topics: string[];
  findings: Diagnosis['findings'];
}

export interface GroupDetail extends GroupView, Pick<WatchedGroup, 'members'>, Diagnosis {}

export interface Overview {
  atMs: number;
  /** To ask again sooner would give the same. */
  restMs: number;
  /** The replica that answers. */
  self: VitalsView;
  /** Why some of the rest is missing or old. */
  problem: string | null;
  brokers: BrokerView[];
  /** Of the whole cluster. */
  pulses: Pulse[];
  topics: WatchedTopic[];
  /** `null` until a survey of them has ended. */
  groups: GroupView[] | null;
  groupsAtMs: number | null;
}

/** The page has its answer within a second, if need be without what is slow to come. */
export const PATIENCE_MS = 800;
const SPARKLINE_POINTS = 40;

export async function overviewOf(own: Vitals, lookout: Lookout, caller: Principal): Promise<Overview> {
  const problem =
    own.hasZooKeeper === null
      ? 'This broker runs without ZooKeeper, so it has no groups and shows only itself.'
      : 'This broker has lost ZooKeeper, so it shows only itself. Messages keep flowing meanwhile.';
  const unasked: Reading<never> = { problem };
  const [cluster, groups] = own.hasZooKeeper
    ? await Promise.all([lookout.cluster.read(PATIENCE_MS), lookout.groups.read(PATIENCE_MS)])
    : [unasked, unasked];
  const atMs = Date.now();
  const names = own.topics.map(({ topic }) => topic).sort();
  const { brokers = [], topics = new TopicTrends().add(names, [own], atMs) } = cluster.last?.value ?? {};
  return {
    atMs,
    restMs: restMsAfter({ brokers, topics }),
    self: viewOfVitals(own),
    problem: cluster.problem ?? groups.problem ?? null,
    brokers: brokers.map(({ vitals, ...broker }) => ({
      ...broker,
      vitals: typeof vitals === 'string' ? vitals : viewOfVitals(vitals),
    })),
    pulses: mergePulses((cluster.last ? vitalsOf(brokers) : [own]).map(({ pulses }) => pulses)),
    topics: topics.filter(({ topic }) => caller.maySubscribe(topic)),
    groups:
      groups.last?.value
        .filter(({ group }) => caller.mayUseGroup(group))
        .map((group) => viewOfGroup(asSeenBy(caller, group))) ?? null,
    groupsAtMs: groups.last?.atMs ?? null,
  };
}

export function detailOf(group: WatchedGroup): GroupDetail {
  return { ...group, topics: group.topics.map(({ topic }) => topic), ...diagnose(group) };
}

/** A survey is shown many times over in a large cluster, and diagnosed once. */
const views = new WeakMap<WatchedGroup, GroupView>();

function viewOfGroup(group: WatchedGroup): GroupView {
  const known = views.get(group);
  if (known) return known;
  const { partitions: _, members: __, history, ...summary } = detailOf(group);
  const view = { ...summary, history: history.slice(-SPARKLINE_POINTS) };
  views.set(group, view);
  return view;
}

function viewOfVitals({ topics, pulses, latencies: _, ...rest }: Vitals): VitalsView {
  const storedBytes = topics.reduce((sum, topic) => sum + topic.storedBytes, 0);
  return { ...rest, pulse: pulses.at(-1) ?? null, storedBytes };
}
