import type { Usage } from '../client/driver.ts';
import { checkRatio } from '../lab/check.ts';
import { best } from '../lab/figure.ts';
import type { Contender } from '../lab/race.ts';
import { ceiling } from '../systems/ceiling.ts';
import { kafkaWithNodeClients } from '../systems/kafka.ts';
import { metaq } from '../systems/metaq.ts';
import { redis } from '../systems/redis.ts';
import type { System } from '../systems/system.ts';
import { GB, PRODUCED, type Row } from './row.ts';

/** A service that has a few requests at a time, each of which awaits the send of one keyed document. */
function callersRow(callers: number, atLeast: number): Row {
  const title =
    callers === 1 ? '1 caller that awaits a document' : `${callers} callers that each await a document`;
  return {
    name: `callers-${callers}`,
    title,
    diskBytes: GB,
    async measure(lab) {
      const trial = {
        job: { name: 'produce', size: 100, maxBytes: 0.5 * GB } as const,
        tunings: [{ window: callers, batch: 1 }],
        // With one caller it takes seconds until the code of either end has been compiled.
        seconds: (callers === 1 ? 4 : 2) * lab.settings.seconds,
      };
      const enter = (system: System, label = system.label, usage: Usage = {}): Contender =>
        lab.contender(system, { ...trial, label, usage: { shape: 'documents', ...usage } });
      const ours = enter(metaq());
      const peers = [
        enter(redis),
        ...(callers > 1 ? [enter(redis, `${redis.label}, auto-pipelining`, { coalesce: true })] : []),
        ...kafkaWithNodeClients('synced').map((system) => enter(system, system.label, { coalesce: true })),
      ];
      const contenders = [ours, enter(ceiling), ...peers];
      const figureOf = await lab.race(contenders, PRODUCED);
      return {
        figures: contenders.map((contender) => figureOf(contender)),
        checks: [checkRatio(title, figureOf(ours), best(peers.map((peer) => figureOf(peer))), { atLeast })],
      };
    },
  };
}

export const callerRows: Row[] = [callersRow(1, 1), callersRow(10, 2), callersRow(100, 3)];
