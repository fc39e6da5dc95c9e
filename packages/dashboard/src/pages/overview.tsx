import type { TrafficSample } from '@metaq/common/protocol';
import type { Overview } from '@metaq/server/dashboard';
import type { VNode } from 'preact';
import { type Alert, alertsOf, brokersOf, copiesUp } from '../broker-alerts.ts';
import { Chart } from '../components/chart.tsx';
import { Total } from '../components/figures.tsx';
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
  const { pulses, topics, groups, isPartial } = overview;
  const brokers = brokersOf(overview);
  const vitals = brokers.flatMap(({ vitals }) => (typeof vitals === 'string' ? [] : [vitals]));
  const now = pulses.at(-1);
  const alerts = attentionRowsOf(overview);
  const [attention, setAttention] = useAddressField('attention');
  const isAllShown = attention === 'all';
  const timesMs = pulses.map(({ atMs }) => atMs);
  const partial = pulses.map(({ isPartial }) => isPartial);
  const total = (text: string, isShort = isPartial): VNode => <Total text={text} isPartial={isShort} />;
  const traffic = (text: string): VNode => total(text, isPartial || now?.isPartial);
  const isLagPartial = groups?.some(({ isPartial }) => isPartial) ?? false;
  const linesOf = (
    fields: Record<string, keyof TrafficSample>,
  ): { label: string; values: (number | null)[] }[] =>
    Object.entries(fields).map(([label, field]) => ({ label, values: pulses.map((pulse) => pulse[field]) }));
  const busiest = topics.toSorted(
    (a, b) => (b.rates.messagesIn ?? 0) - (a.rates.messagesIn ?? 0) || b.storedBytes - a.storedBytes,
  );
  const isHealthy = alerts.length === 0 && !overview.problem && !isPartial;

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
          [
            'Lag',
            total(short(groups?.reduce((sum, { lag }) => sum + (lag ?? 0), 0)), isLagPartial),
            !groups
              ? 'not known'
              : isLagPartial
                ? 'where brokers answer'
                : `messages, in ${counted(groups.length, 'group')}`,
          ],
          brokersUp(overview),
          [
            'Stored',
            total(bytes(vitals.reduce((sum, { storedBytes }) => sum + storedBytes, 0))),
            `in ${counted(topics.length, 'topic')}`,
          ],
        ]}
      />
      {alerts.length > 0 && (
        <Card
          title="Needs attention"
          aside={alerts.length > TOP_ROWS && !isAllShown && `${TOP_ROWS} of ${count(alerts.length)}`}
        >
          <ul class="alerts">
            {alerts
              .slice(0, isAllShown ? undefined : TOP_ROWS)
              .map(({ tone, label, subject, link, evidence }) => (
                <li key={link + subject + label}>
                  <Badge tone={tone} label={label} />
                  <a class="name" href={link}>
                    <bdi>{subject}</bdi>
                  </a>
                  <span>{evidence}</span>
                </li>
              ))}
          </ul>
          {alerts.length > TOP_ROWS && (
            <button type="button" class="more" onClick={() => setAttention(isAllShown ? undefined : 'all')}>
              {isAllShown ? 'Show fewer' : `Show all ${count(alerts.length)}`}
            </button>
          )}
        </Card>
      )}
      <div class="columns three">
        <Chart
          title="Messages"
          timesMs={timesMs}
          partial={partial}
          format={rate}
          lines={linesOf({ in: 'messagesIn', fetched: 'messagesOut' })}
        />
        <Chart
          title="Bytes"
          timesMs={timesMs}
          partial={partial}
          format={byteRate}
          isBinary
          lines={linesOf({ in: 'bytesIn', fetched: 'bytesOut' })}
        />
        <Chart
          title="Latency"
          timesMs={timesMs}
          partial={partial}
          format={duration}
          lines={linesOf({ p99: 'acknowledgeP99Ms', p50: 'acknowledgeP50Ms', 'sync p99': 'syncP99Ms' })}
        />
      </div>
      <div class="columns">
        <Card title="Groups" aside={<a href={linkTo('groups')}>All groups</a>}>
          <GroupTable groups={groups} limit={TOP_ROWS} />
        </Card>
        <Card title="Busiest topics" aside={<a href={linkTo('topics')}>All topics</a>}>
          {topics.length > 0 ? (
            <Table
              rows={busiest.slice(0, TOP_ROWS)}
              keyOf={({ topic }) => topic}
              columns={TOPIC_COLUMNS.brief}
            />
          ) : (
            <NoTopics />
          )}
        </Card>
      </div>
    </>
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

/** The most pressing first, and brokers before the groups that they hold up. */
function attentionRowsOf(overview: Overview): AttentionRow[] {
  const ofBrokers = brokersOf(overview).flatMap((broker) =>
    alertsOf(broker).map((alert) => ({
      ...alert,
      subject: `Broker ${broker.brokerId}`,
      link: linkTo('brokers'),
    })),
  );
  const ofGroups = (overview.groups ?? []).flatMap((group) =>
    group.findings.map((finding) => {
      const link = linkTo('groups', { name: group.group });
      return { ...badgeOfFinding(finding), evidence: finding.evidence, subject: group.group, link };
    }),
  );
  return [...ofBrokers, ...ofGroups]
    .filter(({ tone }) => tone !== 'info')
    .sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
}
