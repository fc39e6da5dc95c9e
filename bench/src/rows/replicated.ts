import { type Check, checkRatio } from '../lab/check.ts';
import type { Contender } from '../lab/race.ts';
import { ceilingWith } from '../systems/ceiling.ts';
import { BATCH_TUNINGS, metaqCluster } from '../systems/metaq.ts';
import { natsCluster } from '../systems/nats.ts';
import { rabbitmqCluster } from '../systems/rabbitmq.ts';
import { producers } from './produce.ts';
import { GB, KIB, PRODUCED, type Row } from './row.ts';

const REPLICAS = 3;
const TRIAL_BYTES = 0.25 * GB;

function replicatedRow(name: string, title: string, size: number): Row {
  return {
    name,
    title,
    diskBytes: 20 * GB,
    async measure(lab) {
      const enter = producers(lab, size, TRIAL_BYTES, { replicas: REPLICAS });
      const replicaSet = metaqCluster(REPLICAS);
      const send = enter(replicaSet);
      const batches = size < KIB ? [enter(replicaSet, 'metaq, sendBatch', BATCH_TUNINGS)] : [];
      const peers = [natsCluster(REPLICAS), rabbitmqCluster(REPLICAS)].map((peer) => enter(peer));
      const top = ceilingWith(REPLICAS);
      const tops = [enter(top), ...batches.map(() => enter(top, 'ceiling, in batches', BATCH_TUNINGS))];
      const contenders = [send, ...batches, ...tops, ...peers];
      const figureOf = await lab.race(contenders, PRODUCED);
      const checks = (work: string, ours: Contender): Check[] =>
        peers.map((peer) => checkRatio(work, figureOf(ours), figureOf(peer), { atLeast: 2 }));
      return {
        figures: contenders.map((contender) => figureOf(contender)),
        checks: [
          ...checks(title, send),
          ...batches.flatMap((batch) => checks(`${title} by sendBatch`, batch)),
        ],
      };
    },
  };
}

export const replicatedRows: Row[] = [
  replicatedRow('replicated-100', 'Produce 100 B to three replicas', 100),
  replicatedRow('replicated-1k', 'Produce 1 KiB to three replicas', KIB),
];
