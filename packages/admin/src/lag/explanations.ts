/** Holds the label, evidence and advice that users are shown for each cause of lag. */
import { type DiagnosedGroup, isUnusuallyLong, type LagCause, type TopicLagTotals } from './diagnosis.ts';
import { flowOf, type WatchedPartition } from './trends.ts';

/** Describes the partitions that lag for one cause. `topic` has the totals for the topic of the worst one. */
interface FindingContext {
  group: DiagnosedGroup;
  partitions: readonly WatchedPartition[];
  worst: WatchedPartition;
  topic: TopicLagTotals;
  lag: number;
  lagMs: number;
}

interface Explanation {
  label: string;
  evidence(facts: FindingContext): string;
  advice(facts: FindingContext): string;
  /** Replaces `advice` in a group of Kafka clients, which have other settings and send no reports. */
  kafkaAdvice?(facts: FindingContext): string;
  /** Returns the offset of the message that blocks the partition. */
  culprit?(worst: WatchedPartition): number | null | undefined;
}

const MAX_NAMED_MEMBERS = 3;

export const EXPLANATIONS: Record<LagCause, Explanation> = {
  unavailable: {
    label: 'Broker down',
    evidence: (facts) => `${partitionsOf(facts)} cannot be read. ${facts.worst.problem}`,
    advice: () => 'Its lag is not known meanwhile. The group goes on there when the broker is back.',
  },
  'no-members': {
    label: 'No members',
    evidence: (facts) => `No consumer of this group is running. ${waitingOf(facts)}`,
    advice: () => 'Start one. If the group has been retired, delete it with "metaq groups delete".',
    kafkaAdvice: () =>
      'Start one, unless its consumers assign themselves partitions and so never join. If the group has been retired, delete it with "metaq groups delete".',
  },
  unsubscribed: {
    label: 'Not subscribed',
    evidence: (facts) => `No member subscribes to ${facts.worst.topic} any more. ${waitingOf(facts)}`,
    advice: () => 'Subscribe to it again, or move the group to its end with "metaq groups reset".',
  },
  unowned: {
    label: 'No owner',
    evidence: (facts) =>
      `${partitionsOf(facts)} ${facts.partitions.length === 1 ? 'has' : 'have'} no owner among ${counted(facts.group.members.length, 'member')}. ${waitingOf(facts)}`,
    advice: () => "Unless a rebalance is under way, look at the members' health() and at their strategy.",
    kafkaAdvice: () =>
      "Unless a rebalance is under way, the group's leader has not seen these partitions yet. It looks for new ones every metadata.max.age.ms.",
  },
  'cannot-fetch': {
    label: 'Cannot fetch',
    evidence: (facts) =>
      `${facts.worst.owner} gets no messages from the broker of ${nameOf(facts.worst)}.${othersOf(facts)}`,
    advice: () => 'Its health() and its log say why. Check its network path to that broker, and its rights.',
  },
  retrying: {
    label: 'Retrying',
    evidence: (facts) => {
      const { retry, lag } = facts.worst;
      return `Offset ${count(retry?.offset)} of ${nameOf(facts.worst)} has failed ${counted(retry?.attempt, 'time')}, and holds up ${counted(lag, 'message')}.${othersOf(facts)}`;
    },
    advice: ({ worst: { owner, report } }) => {
      const obstacle = report?.retry?.obstacle;
      if (obstacle === 'dead-letter-topic')
        return `Its dead letter cannot be written. The log of ${owner} says why.`;
      const breaker =
        obstacle === 'brake'
          ? ' The circuit breaker is open because most messages fail, so no more dead letters are written for now.'
          : '';
      return `The error is in the log of ${owner}.${breaker}`;
    },
    culprit: ({ retry }) => retry?.offset,
  },
  stuck: {
    label: 'Stuck',
    evidence: (facts) => `${callOf(facts.worst)}${othersOf(facts)}`,
    advice: ({ worst: { owner, report } }) => {
      if (report?.reader === 'http')
        return 'The offset stays there until that receiver acknowledges it, or lets its lease end.';
      const way =
        report?.reader === 'loop'
          ? 'Give the work in the loop a timeout'
          : 'Set handlerTimeoutMs to end such calls';
      return `Look for what ${owner} is waiting for. ${way}, and restart it to end this one.`;
    },
    culprit: ({ report }) => report?.oldestCall?.offset,
  },
  stalled: {
    label: 'No progress',
    evidence: (facts) => `${standstillOf(facts.worst)}${othersOf(facts)}`,
    advice: ({ worst }) =>
      `${worst.owner} does not report on it, so a handler may be slow or hung, or the partition paused. Its health() tells more.`,
    kafkaAdvice: ({ worst }) =>
      `${worst.owner} is alive but commits nothing there. It may be stuck on that message, have paused the partition, or have enable.auto.commit off.`,
    culprit: ({ offset }) => offset,
  },
  'dead-lettering': {
    label: 'Making dead letters',
    evidence: ({ worst, topic: { outcomes, letterPartitionCount }, group }) =>
      worst.report
        ? `In ${counted(letterPartitionCount, 'partition')} of ${worst.topic}, ${count(outcomes.deadLetters)} of the last ${counted(outcomes.finished, 'message')} became dead letters.`
        : `The group finishes ${rate(flowOf(group.partitions).outRate)}, and writes dead letters at ${rate(group.letterRate)}.`,
    advice: () => 'Each dead letter records its error. Fix the cause, and then run "metaq groups redrive".',
  },
  paused: {
    label: 'Paused',
    evidence: (facts) =>
      `${facts.worst.owner} has paused ${nameOf(facts.worst)}.${othersOf(facts)} ${waitingOf(facts)}`,
    advice: () => 'It goes on when the application calls resume().',
  },
  'no-receivers': {
    label: 'No receivers',
    evidence: (facts) => `No HTTP caller is receiving from ${partitionsOf(facts)}. ${waitingOf(facts)}`,
    advice: ({ worst }) =>
      `Callers must ask the broker that holds the partition for the group, which is the member ${worst.owner}.`,
  },
  'keys-moving': {
    label: 'Waiting for keys',
    evidence: (facts) =>
      `${nameOf(facts.worst)} has taken over keys whose earlier messages the group has yet to finish in another partition.${othersOf(facts)}`,
    advice: () => 'It goes on by itself once that partition has caught up.',
  },
  hot: {
    label: 'Hot partition',
    evidence: (facts) => {
      const { inRate, outRate } = facts.worst.sustained;
      const share = Math.round((100 * (inRate ?? 0)) / facts.topic.inRate);
      return `${nameOf(facts.worst)} takes ${share}% of its topic's messages: ${rate(inRate)} arrive and ${rate(outRate)} are finished.${othersOf(facts)}`;
    },
    advice: ({ worst: { report } }) =>
      `More members would not help, since a partition has one owner. Spread the keys${report?.waitsFor === 'key' || report?.reader === 'loop' ? '' : ', or raise concurrency'}.`,
    kafkaAdvice: () => 'More members would not help, since a partition has one owner. Spread the keys.',
  },
  'slow-member': {
    label: 'Slow member',
    evidence: (facts) => {
      const { owner, topic } = facts.worst;
      const { own, others } = facts.topic.pacesOf(owner);
      const rest = ownersOf(facts).filter((other) => other !== owner);
      const also = rest.length > 0 ? ` The same goes for ${namesOf(rest)}.` : '';
      return `${owner} finishes ${rate(own)} in each of its partitions of ${topic}, where the other members finish ${rate(others)}.${also}`;
    },
    advice: ({ worst: { member } }) =>
      member?.isCpuBound
        ? 'Its process is short of CPU. Look at what else it does, or replace it.'
        : 'Look at its machine and at what its handlers wait for. If you stop it, the others take its partitions.',
  },
  slow: {
    label: 'Slow consumers',
    evidence: (facts) => {
      const { inRate, outRate } = flowOf(facts.partitions.map(({ sustained }) => sustained));
      const { sustained, report, inRate: recent } = facts.worst;
      const arrive = sustained.inRate === recent ? 'arrive' : 'arrive on average';
      const only = (outRate ?? 0) < (inRate ?? 0) ? 'only ' : '';
      const owners = ownersOf(facts);
      const who = owners.length < facts.group.members.length ? ` by ${namesOf(owners)}` : '';
      const calls = report?.longestCallMs ? ` A call takes about ${duration(report.longestCallMs)}.` : '';
      return `In ${partitionsOf(facts)}, ${rate(inRate)} ${arrive} and ${only}${rate(outRate)} are finished${who}.${calls}`;
    },
    advice: adviseOnSpeed,
    kafkaAdvice: (facts) => `${adviseOnSpreading(facts)} Or make the work on each record faster.`,
  },
  redriving: {
    label: 'Redriving',
    evidence: (facts) =>
      `In ${partitionsOf(facts)}, dead letters are being delivered again, and go first. ${waitingOf(facts)}`,
    advice: () => 'To let those through now, run "metaq groups redrive --cancel".',
  },
  uncommitted: {
    label: 'Nothing committed',
    evidence: (facts) =>
      `The group has committed no offset in ${partitionsOf(facts)}, so all that is stored there counts as lag: ${counted(facts.lag, 'message')}.`,
    advice: () =>
      'If its consumers began at the end, this passes with the next message there. Otherwise check that they commit.',
  },
  measuring: {
    label: 'Behind',
    evidence: (facts) => {
      const long = facts.partitions.find(isUnusuallyLong);
      return long
        ? `${waitingOf(facts)} ${long.report ? callOf(long) : standstillOf(long)}`
        : waitingOf(facts);
    },
    advice: ({ partitions }) =>
      partitions.some(isUnusuallyLong)
        ? 'It is too early to tell whether that is slow work or a hang.'
        : 'The cause shows once the group has been watched for a little longer.',
  },
  'catching-up': {
    label: 'Catching up',
    evidence: ({ partitions }) => {
      const { inRate, outRate } = flowOf(partitions.map(({ sustained }) => sustained));
      const levelInMs = partitions.reduce((longest, { lag, sustained }) => {
        const gain = (sustained.outRate ?? 0) - (sustained.inRate ?? 0);
        return Math.max(longest, (1000 * (lag ?? 0)) / gain);
      }, 0);
      return `${rate(outRate)} are finished and ${rate(inRate)} arrive, so it should be level in ${duration(levelInMs)}.`;
    },
    advice: () => 'That holds for as long as no more arrive than now.',
  },
  expired: {
    label: 'Messages expired',
    evidence: ({ partitions }) => {
      const expired = partitions.reduce((sum, { expired }) => sum + (expired ?? 0), 0);
      return `Retention took ${counted(expired, 'message')} before the group read them.`;
    },
    advice: () => "To keep them for longer, raise the topic's deletePolicy or retentionBytes.",
  },
};

/** A member runs its partitions' handlers concurrently, so more members help only if the handlers compete for CPU. */
function adviseOnSpeed(facts: FindingContext): string {
  const { owner, member, report } = facts.worst;
  const canSplit = facts.topic.countOf(owner) > 1;
  const spread = adviseOnSpreading(facts);
  if (!report)
    return `Raise concurrency, or make the handler faster.${canSplit ? ' More members help only if the present ones are short of CPU.' : ''}`;
  if (report.waitsFor === 'key')
    return 'Messages wait for earlier ones of their key, so neither members nor concurrency would help. Use more keys, or make the handler faster.';
  if (report.reader === 'http') return 'Run more receivers, or have each take more messages at once.';
  if (report.reader === 'loop')
    return `A messages loop takes one message at a time. ${spread} Or use subscribe with concurrency.`;
  if (member?.isCpuBound)
    return `The process of ${owner} is short of CPU, so concurrency would not help. ${spread}`;
  return 'The handlers spend their time waiting, and each partition has its own already. Raise concurrency, or give the topic more partitions.';
}

function adviseOnSpreading({ worst, topic }: FindingContext): string {
  return topic.countOf(worst.owner) > 1
    ? `Add members, up to ${count(topic.partitions.length)}.`
    : 'Give the topic more partitions, and then the group more members.';
}

function callOf(partition: WatchedPartition): string {
  const { owner, report } = partition;
  const holder =
    { loop: `The loop of ${owner}`, http: 'An HTTP receiver' }[report?.reader ?? ''] ??
    `A handler of ${owner}`;
  return `${holder} has had offset ${count(report?.oldestCall?.offset)} of ${nameOf(partition)} for ${duration(report?.oldestCall?.forMs ?? 0)}.`;
}

function standstillOf(partition: WatchedPartition): string {
  return `${nameOf(partition)} has stood at offset ${count(partition.offset)} for at least ${duration(partition.stillMs)}.`;
}

function nameOf({ topic, partition }: WatchedPartition): string {
  return `${topic} ${partition}`;
}

function partitionsOf({ partitions, worst }: FindingContext): string {
  return partitions.length === 1 ? nameOf(worst) : counted(partitions.length, 'partition');
}

function othersOf({ partitions: { length } }: FindingContext): string {
  return length > 1 ? ` The same goes for ${counted(length - 1, 'other partition')}.` : '';
}

function waitingOf({ lag, lagMs }: FindingContext): string {
  return `${counted(lag, 'message')} ${lag === 1 ? 'waits' : 'wait'}, the oldest for ${duration(lagMs)}.`;
}

function ownersOf({ partitions }: FindingContext): string[] {
  return [...new Set(partitions.flatMap(({ owner }) => owner ?? []))];
}

function namesOf(members: readonly string[]): string {
  return members.length > MAX_NAMED_MEMBERS ? counted(members.length, 'member') : members.join(', ');
}

type Figure = number | null | undefined;

function count(value: Figure): string {
  return (value ?? 0).toLocaleString('en');
}

function counted(value: Figure, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

function rounded(value: number): string {
  return count(value < 10 ? Number(value.toPrecision(2)) : Math.round(value));
}

function rate(perSecond: Figure): string {
  return `${rounded(perSecond ?? 0)}/s`;
}

function duration(ms: number): string {
  const units = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000 });
  const [unit, unitMs] = units.find(([, unitMs]) => ms >= unitMs) ?? ['s', 1000];
  return `${rounded(ms / unitMs)} ${unit}`;
}
