import type { Usage } from '../client/driver.ts';
import { checkRatio } from '../lab/check.ts';
import { best } from '../lab/figure.ts';
import type { Lab } from '../lab/lab.ts';
import type { Contender } from '../lab/race.ts';
import type { Tuning } from '../load.ts';
import { ceiling } from '../systems/ceiling.ts';
import { kafkaWithNodeClients } from '../systems/kafka.ts';
import { BATCH_TUNINGS, metaq } from '../systems/metaq.ts';
import { nats } from '../systems/nats.ts';
import { rabbitmq } from '../systems/rabbitmq.ts';
import { redis } from '../systems/redis.ts';
import { type System, tuningsFor } from '../systems/system.ts';
import { GB, KIB, ONE_AT_A_TIME, PRODUCED, type Row } from './row.ts';

const TRIAL_BYTES = 0.5 * GB;

/** Gives a way to enter systems in a race of sending messages of one size. */
export function producers(
  lab: Lab,
  size: number,
  trialBytes: number,
  usage: Usage = {},
): (system: System, label?: string, tunings?: Tuning[]) => Contender {
  const job = { name: 'produce', size, maxBytes: lab.scaled(trialBytes) } as const;
  return (system, label = system.label, tunings = system.sendTunings) =>
    lab.contender(system, { label, job, usage, tunings: tuningsFor(tunings, size) });
}

function produceRow(name: string, title: string, size: number): Row {
  return {
    name,
    title,
    diskBytes: 20 * GB,
    async measure(lab) {
      const enter = producers(lab, size, TRIAL_BYTES);
      const broker = metaq();
      const send = enter(broker);
      const top = enter(ceiling);
      const kafkas = [...kafkaWithNodeClients('defaults'), ...kafkaWithNodeClients('synced')];
      const peers = [rabbitmq, ...kafkas, redis, nats].map((peer) => enter(peer));

      const isSmall = size < KIB;
      const batches = isSmall ? [enter(broker, 'metaq, sendBatch', BATCH_TUNINGS)] : [];
      const contenders = [send, ...batches, top, ...peers];
      const figureOf = await lab.race(contenders, PRODUCED);
      const bestPeer = best(peers.map((peer) => figureOf(peer)));

      return {
        figures: contenders.map((contender) => figureOf(contender)),
        checks: [
          checkRatio(title, figureOf(send), bestPeer, { atLeast: 2 }),
          ...batches.map((batch) =>
            checkRatio(`${title} by sendBatch`, figureOf(batch), bestPeer, { atLeast: 2 }),
          ),
          ...(isSmall ? [] : [checkRatio(title, figureOf(send), figureOf(top), { atLeast: 0.75 })]),
        ],
      };
    },
  };
}

const oneAtATime: Row = {
  name: 'one-at-a-time',
  title: 'One send at a time',
  diskBytes: GB,
  async measure(lab) {
    const job = { name: 'produce', size: 100, maxBytes: TRIAL_BYTES } as const;
    // At this pace it takes seconds until the code of either end has been compiled.
    const seconds = 4 * lab.settings.seconds;
    const enter = (system: System): Contender =>
      lab.contender(system, { job, seconds, tunings: [ONE_AT_A_TIME] });
    const [ours, top, theirs] = [enter(metaq()), enter(ceiling), enter(redis)];
    const figureOf = await lab.race([ours, top, theirs], PRODUCED);
    return {
      figures: [figureOf(ours), figureOf(top), figureOf(theirs)],
      checks: [checkRatio(this.title, figureOf(ours), figureOf(theirs), { atLeast: 1 })],
    };
  },
};

export const produceRows: Row[] = [
  produceRow('produce-100', 'Produce 100 B', 100),
  produceRow('produce-1k', 'Produce 1 KiB', KIB),
  produceRow('produce-16k', 'Produce 16 KiB', 16 * KIB),
  oneAtATime,
];
