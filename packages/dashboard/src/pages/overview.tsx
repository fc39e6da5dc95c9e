import type { TrafficSample } from '@metaq/common/protocol';
import type { Overview } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { type Alert, alertsOf, brokersOf, copiesUp } from '../broker-alerts.ts';
import { Chart } from '../components/chart.tsx';
import { total } from '../components/figures.tsx';
import { Card, type Fact, Facts, Heading } from '../components/layout.tsx';
import { Badge, TONES } from '../components/status.tsx';
import { Table } from '../components/table.tsx';
import { byteRate, bytes, count, counted, duration, rate, short } from '../format.ts';
import { badgeOfFinding } from '../lag-badges.ts';
import { linkTo, useAddressField } from '../route.ts';
import { GroupTable } from './groups.tsx';
import { NoTopics, TOPIC_COLUMNS } from './topics.tsx';

interface AttentionRow extends Alert {
  subject: string;
  link: string;
}

const TOP_ROWS = 6;

export function OverviewPage({ overview }: { overview: Overview }): VNode {
  const { traffic: samples, topics, groups, isPartial } = overview;
  const brokers = brokersOf(overview);
  const stats = brokers.flatMap(({ stats }) => (typeof stats === 'string' ? [] : [stats]));
  const now = samples.at(-1);
  const alerts = attentionRowsOf(overview);

  const traffic = (text: string): VNode => total(text, isPartial || now?.isPartial);
  const isLagPartial = groups?.some(({ isPartial }) => isPartial);
  const lag = groups?.reduce((sum, { lag }) => sum + (lag ?? 0), 0);
  const lagNote = isLagPartial
    ? 'where brokers answer'
    : groups && `messages, in ${counted(groups.length, 'group')}`;
  const stored = stats.reduce((sum, { storedBytes }) => sum + storedBytes, 0);
  const chart = (title: string, format: typeof rate, fields: Record<string, keyof TrafficSample>): VNode => (
    <Chart
      title={title}
      nowMs={overview.atMs}
      timesMs={samples.map(({ atMs }) => atMs)}
      partial={samples.map(({ isPartial }) => isPartial)}
      format={format}
      isBinary={format === byteRate}
      lines={Object.entries(fields).map(([label, field]) => ({
        label,
        values: samples.map((sample) => sample[field]),
      }))}
    />
  );
  const busiest = topics.toSorted(
    (a, b) => (b.rates.messagesIn ?? 0) - (a.rates.messagesIn ?? 0) || b.storedBytes - a.storedBytes,
  );
  // Until the first survey of the groups has ended, nothing is known about their health.
  const isHealthy = alerts.length === 0 && groups !== null && !overview.problem && !isPartial;

  return (
    <>
      <Heading title="Overview" aside={isHealthy && <Badge tone="good" label="Nothing needs attention" />} />
      <Facts
        kind="tiles"
        facts={[
          ['Produced', traffic(rate(now?.messagesIn)), traffic(byteRate(now?.bytesIn))],
          [
            'Consumed',
            total(rate(overview.consumedRate), isLagPartial),
            traffic(`${rate(now?.messagesOut)} fetched`),
          ],
          ['Acknowledged in', duration(now?.acknowledgeP50Ms), `p99 ${duration(now?.acknowledgeP99Ms)}`],
          ['Lag', total(short(lag), isLagPartial), lagNote ?? 'not known'],
          brokersUp(overview),
          ['Stored', total(bytes(stored), isPartial), `in ${counted(topics.length, 'topic')}`],
        ]}
      />
      {alerts.length > 0 && <NeedsAttention rows={alerts} />}
      <div class="columns three">
        {chart('Messages', rate, { in: 'messagesIn', fetched: 'messagesOut' })}
        {chart('Bytes', byteRate, { in: 'bytesIn', fetched: 'bytesOut' })}
        {chart('Latency', duration, {
          p99: 'acknowledgeP99Ms',
          p50: 'acknowledgeP50Ms',
          'sync p99': 'syncP99Ms',
        })}
      </div>
      <div class="columns">
        <Card title="Groups" aside={<a href={linkTo('groups')}>All groups</a>}>
          <GroupTable groups={groups} limit={TOP_ROWS} />
        </Card>
        <Card title="Busiest topics" aside={<a href={linkTo('topics')}>All topics</a>}>
          {topics.length > 0 ? (
            <Table rows={busiest.slice(0, TOP_ROWS)} keyOf={({ topic }) => topic} columns={TOPIC_COLUMNS} />
          ) : (
            <NoTopics />
          )}
        </Card>
      </div>
    </>
  );
}

function NeedsAttention({ rows }: { rows: AttentionRow[] }): VNode {
  const [attention, setAttention] = useAddressField('attention');
  const shown = attention === 'all' ? rows : rows.slice(0, TOP_ROWS);
  const isCut = shown.length < rows.length;
  return (
    <Card title="Needs attention" aside={isCut && `${TOP_ROWS} of ${count(rows.length)}`}>
      <ul class="alerts">
        {shown.map(({ tone, label, subject, link, evidence }) => (
          <li key={link + subject + label}>
            <Badge tone={tone} label={label} />
            <a class="name" href={link}>
              <bdi>{subject}</bdi>
            </a>
            <span>{evidence}</span>
          </li>
        ))}
      </ul>
      {rows.length > TOP_ROWS && (
        <button type="button" class="more" onClick={() => setAttention(isCut ? 'all' : undefined)}>
          {isCut ? `Show all ${count(rows.length)}` : 'Show fewer'}
        </button>
      )}
    </Card>
  );
}

function brokersUp(overview: Overview): Fact {
  if (overview.brokers.length === 0 && overview.isPartial) return ['Brokers up', count(null), 'not known'];
  const brokers = brokersOf(overview);
  const needed = brokers.filter(({ state }) => state !== 'drained');
  const readOnly = needed.filter(({ writable }) => writable === false).length;
  const copies = Math.min(...(needed.length > 0 ? needed : brokers).map(copiesUp));
  const note = (): string => {
    if (needed.some(({ up }) => !up)) return 'some messages are out of reach';
    if (readOnly > 0) return `${count(readOnly)} without writes`;
    return copies > 1 ? `${copies} copies of everything` : 'one copy of some messages';
  };
  return ['Brokers up', `${brokers.filter(({ up }) => up).length} of ${brokers.length}`, note()];
}

/** Lists the most urgent problems first, and those of brokers before those of groups. */
function attentionRowsOf(overview: Overview): AttentionRow[] {
  const brokers = brokersOf(overview);
  const ofBrokers = brokers.flatMap((broker) =>
    alertsOf(broker).map((alert) => ({
      ...alert,
      subject: `Broker ${broker.brokerId}`,
      link: linkTo('brokers'),
    })),
  );
  const ofGroups = (overview.groups ?? []).flatMap(({ group, findings }) => {
    const link = linkTo('groups', { name: group });
    return findings.map((finding) => ({ ...finding, ...badgeOfFinding(finding), subject: group, link }));
  });
  // A broker that is down affects every group, but gets one row: its own, or else one that the groups share.
  const down = brokers.filter(({ stats, state }) => typeof stats === 'string' && state !== 'drained');
  const unavailable = ofGroups.filter(
    ({ cause, partition }) =>
      cause === 'unavailable' && !down.some(({ brokerId }) => partition.startsWith(`${brokerId}-`)),
  );
  const plural = unavailable.length > 1 && {
    subject: counted(unavailable.length, 'group'),
    link: linkTo('groups'),
  };
  const shared = unavailable.slice(0, 1).map((row) => ({ ...row, ...plural }));
  return [...ofBrokers, ...shared, ...ofGroups.filter(({ cause }) => cause !== 'unavailable')]
    .filter(({ tone }) => tone !== 'info')
    .sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
}
