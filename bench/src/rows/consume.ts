import type { Backlog } from '../client/throughput-jobs.ts';
import { checkRatio } from '../lab/check.ts';
import { best } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender } from '../lab/race.ts';
import { newRun } from '../load.ts';
import { ceiling } from '../systems/ceiling.ts';
import { kafkaWithNodeClients } from '../systems/kafka.ts';
import { metaq } from '../systems/metaq.ts';
import { nats } from '../systems/nats.ts';
import { rabbitmq } from '../systems/rabbitmq.ts';
import { redis } from '../systems/redis.ts';
import type { System } from '../systems/system.ts';
import { grow, topicOf } from './backlog.ts';
import { CONSUMED, GB, KIB, type Row } from './row.ts';

const FILL_SECONDS = 10;

/** Fills a topic before its first trial. Every trial reads all of it. */
export function reader(
  lab: Lab,
  system: System,
  size: number,
  count: number,
  serverPids?: number[],
): Contender {
  let filled: Backlog | undefined;
  return {
    label: system.label,
    tunings: (system.readBatches ?? [1]).map((batch) => ({ window: batch, batch })),
    async trial(tuning) {
      const upTo = lab.scaled(count);
      filled ??= await grow(lab, system, { run: newRun(size), count: 0, upTo, maxSeconds: FILL_SECONDS });
      return lab.run(system, {
        job: { name: 'consume', ...filled, serverPids },
        tuning,
        topic: topicOf(filled),
      });
    },
  };
}

/** The peers' backlog is smaller by the target ratio, so that a reader on target takes as long as they do. */
function consumeRow(
  name: string,
  title: string,
  plan: { size: number; count: number; atLeast: number },
): Row {
  const { size, count, atLeast } = plan;
  return {
    name,
    title,
    diskBytes: 4 * GB,
    async measure(lab) {
      const ours = reader(lab, metaq(), size, count);
      const peers = [rabbitmq, ...kafkaWithNodeClients('defaults'), redis, nats].map((peer) =>
        reader(lab, peer, size, count / atLeast),
      );
      const contenders = [ours, reader(lab, ceiling, size, count), ...peers];
      const figureOf = await lab.race(contenders, CONSUMED);
      return {
        figures: contenders.map((contender) => figureOf(contender)),
        checks: [checkRatio(title, figureOf(ours), best(peers.map((peer) => figureOf(peer))), { atLeast })],
      };
    },
  };
}

export const consumeRows: Row[] = [
  consumeRow('consume-100', 'Consume 100 B', { size: 100, count: 3_000_000, atLeast: 10 }),
  consumeRow('consume-1k', 'Consume 1 KiB', { size: KIB, count: 750_000, atLeast: 5 }),
];
