/** The causes of lag, in words. */
import type { Cause, Finding, GroupView } from '@metaq/server/dashboard';
import { count, counted, duration, percent, rate } from './format.ts';
import type { Tone } from './parts/status.tsx';

export interface Wording {
  tone: Tone;
  label: string;
  evidence(finding: Finding, group: GroupView): string;
  advice(finding: Finding, group: GroupView): string;
}

export const CAUSES: Record<Cause, Wording> = {
  unavailable: {
    tone: 'bad',
    label: 'Broker down',
    evidence: (finding) => `${partitionsOf(finding)} cannot be read. ${finding.worst.problem}`,
    advice: () => 'Its lag is not known meanwhile. The group goes on there when the broker is back.',
  },
  'no-members': {
    tone: 'bad',
    label: 'No members',
    evidence: (finding) => `No consumer of this group is running. ${waitingOf(finding)}`,
    advice: () => 'Start one. If the group has been retired, delete it with "metaq groups delete".',
  },
  unsubscribed: {
    tone: 'warn',
    label: 'Not subscribed',
    evidence: (finding) => `No member subscribes to ${finding.worst.topic} any more. ${waitingOf(finding)}`,
    advice: () => 'Subscribe to it again, or move the group to its end with "metaq groups reset".',
  },
  unowned: {
    tone: 'bad',
    label: 'No owner',
    evidence: (finding, { memberCount }) =>
      `${partitionsOf(finding)} ${finding.partitionCount === 1 ? 'has' : 'have'} no owner among ${counted(memberCount, 'member')}. ${waitingOf(finding)}`,
    advice: () => "Unless a rebalance is under way, look at the members' health() and at their strategy.",
  },
  retrying: {
    tone: 'bad',
    label: 'Retrying',
    evidence: (finding) =>
      `Offset ${count(finding.worst.retry?.offset)} of ${worstOf(finding)} has failed ${counted(finding.worst.retry?.attempt ?? 0, 'time')}, and holds up ${counted(finding.worst.lag ?? 0, 'message')}.${othersOf(finding)}`,
    advice: ({ worst }) => `The error is in the log of ${worst.owner}.`,
  },
  stuck: {
    tone: 'bad',
    label: 'Stuck',
    evidence: (finding) =>
      `${worstOf(finding)} has stood at offset ${count(finding.worst.offset)} for at least ${duration(finding.worst.stillMs)}, with no failure reported.${othersOf(finding)}`,
    advice: ({ worst }) =>
      `A handler of ${worst.owner} hangs, or it has paused the partition. Its health() says which, and handlerTimeoutMs ends a hang.`,
  },
  hot: {
    tone: 'warn',
    label: 'Hot partition',
    evidence: (finding) =>
      `${worstOf(finding)} takes ${percent(finding.worst.share)} of its topic's messages: ${rate(finding.worst.inRate)} arrive and ${rate(finding.worst.outRate)} are finished.${othersOf(finding)}`,
    advice: () =>
      'More members would not help, since a partition has one owner. Spread the keys, or raise concurrency.',
  },
  slow: {
    tone: 'warn',
    label: 'Slow consumers',
    evidence: (finding) =>
      `In ${partitionsOf(finding)}, ${rate(finding.inRate)} arrive and only ${rate(finding.outRate)} are finished.`,
    advice: ({ partitionCount }, { memberCount }) =>
      memberCount < partitionCount
        ? `Add members, up to ${count(partitionCount)}, or raise concurrency.`
        : 'There are members enough. Raise concurrency, or give the topic more partitions.',
  },
  measuring: {
    tone: 'plain',
    label: 'Behind',
    evidence: waitingOf,
    advice: () => 'The cause shows once the offsets have been watched for a few seconds.',
  },
  'catching-up': {
    tone: 'info',
    label: 'Catching up',
    evidence: ({ lag, inRate, outRate }) =>
      `${rate(outRate)} are finished and ${rate(inRate)} arrive, so it should be level in ${duration((1000 * lag) / ((outRate ?? 0) - (inRate ?? 0)))}.`,
    advice: () => 'Nothing needs to be done.',
  },
  expired: {
    tone: 'bad',
    label: 'Messages expired',
    evidence: ({ expired }) => `Retention took ${counted(expired, 'message')} before the group read them.`,
    advice: () => "To keep them for longer, raise the topic's deletePolicy or retentionBytes.",
  },
};

export function verdictOf({ findings: [first], memberCount }: GroupView): Pick<Wording, 'tone' | 'label'> {
  if (first) return CAUSES[first.cause];
  return memberCount > 0 ? { tone: 'good', label: 'Keeping up' } : { tone: 'plain', label: 'Idle' };
}

function worstOf({ worst }: Finding): string {
  return `${worst.topic} ${worst.partition}`;
}

function partitionsOf(finding: Finding): string {
  return finding.partitionCount === 1 ? worstOf(finding) : counted(finding.partitionCount, 'partition');
}

function othersOf({ partitionCount }: Finding): string {
  return partitionCount > 1 ? ` The same goes for ${counted(partitionCount - 1, 'other partition')}.` : '';
}

function waitingOf({ lag, lagMs }: Finding): string {
  return `${counted(lag, 'message waits', 'messages wait')}, the oldest for ${duration(lagMs)}.`;
}
