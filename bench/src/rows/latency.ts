import { type Bound, type Check, checkRatio } from '../lab/check.ts';
import { best } from '../lab/figure.ts';
import type { Metric } from '../lab/race.ts';
import { kafkaWithNodeClients } from '../systems/kafka.ts';
import { metaq } from '../systems/metaq.ts';
import { redis } from '../systems/redis.ts';
import { GB, P50, P99, type Row } from './row.ts';

const WINDOW = 100_000;
/** A whole window can go in one batch, which Kafka limits to 1 MiB. */
const KAFKA_WINDOW = 5000;

/** The peers are those that sync before they acknowledge. */
function latencyRow(name: string, plan: { perSecond: number; seconds: number; withKafka: boolean }): Row {
  const { perSecond } = plan;
  const titleFor = (percentile: string): string =>
    `Send to handler, ${percentile}, at ${perSecond.toLocaleString('en')} a second`;
  return {
    name,
    title: titleFor('p99'),
    diskBytes: GB,
    async measure(lab) {
      const trial = {
        job: { name: 'deliveryLatency', size: 100, perSecond },
        seconds: plan.seconds * lab.settings.seconds,
      } as const;
      const ours = lab.contender(metaq(), { ...trial, tunings: [{ window: WINDOW, batch: 1 }] });
      // Whatever is due goes in one pipeline. A small window makes for fewer and larger ones.
      const tunings = [500, WINDOW].map((window) => ({ window, batch: 500 }));
      const kafkaTrial = {
        ...trial,
        usage: { coalesce: true },
        tunings: [{ window: KAFKA_WINDOW, batch: 500 }],
      };
      const peers = [
        lab.contender(redis, { ...trial, tunings }),
        ...(plan.withKafka
          ? kafkaWithNodeClients('synced').map((peer) => lab.contender(peer, kafkaTrial))
          : []),
      ];
      const contenders = [ours, ...peers];
      const figureOf = await lab.race(contenders, P99);
      const check = (percentile: string, metric: Metric, bound: Bound): Check =>
        checkRatio(
          titleFor(percentile),
          figureOf(ours, metric),
          best(peers.map((peer) => figureOf(peer, metric))),
          bound,
        );
      const medians = contenders.map((contender) => ({
        ...figureOf(contender, P50),
        label: `${contender.label}, p50`,
      }));
      return {
        figures: [...contenders.map((contender) => figureOf(contender)), ...medians],
        checks: [check('p99', P99, { atMost: 0.5 }), check('p50', P50, { atMost: 1 })],
      };
    },
  };
}

export const latencyRows: Row[] = [
  // A p99 needs thousands of messages, which take longer at this rate.
  latencyRow('latency-1k', { perSecond: 1000, seconds: 4, withKafka: true }),
  latencyRow('latency-20k', { perSecond: 20_000, seconds: 2, withKafka: true }),
  latencyRow('latency-100k', { perSecond: 100_000, seconds: 2, withKafka: false }),
];
