import { checkValue } from '../lab/check.ts';
import type { Contender } from '../lab/race.ts';
import type { Tuning } from '../load.ts';
import { metaq } from '../systems/metaq.ts';
import { GB, PRODUCED, type Row } from './row.ts';

const MESSAGE_BYTES = 100;

export const httpRow: Row = {
  name: 'http',
  title: 'Publishing over HTTP',
  diskBytes: 2 * GB,
  async measure(lab) {
    const system = metaq();
    const { createAdmin } = await import('metaq');
    const admin = await createAdmin({ zookeeper: (await lab.server(system)).address });
    const [broker] = await admin.brokers().finally(() => admin.close());
    if (!broker?.leader) throw new Error('The broker is not registered.');
    const { host, httpPort: port } = broker.leader;

    let trials = 0;
    const contender = (label: string, tunings: Tuning[]): Contender => ({
      label,
      tunings,
      trial: (tuning, seconds) =>
        lab.run(system, {
          job: { name: 'publishOverHttp', host, port, size: MESSAGE_BYTES },
          tuning,
          seconds,
          topic: `http-${++trials}`,
        }),
    });
    const single = contender(
      'metaq, single',
      [64, 256].map((window) => ({ window, batch: 1 })),
    );
    const batched = contender(
      'metaq, batched',
      [100, 500].map((batch) => ({ window: 16 * batch, batch })),
    );
    const figureOf = await lab.race([single, batched], PRODUCED);
    return {
      checks: [
        checkValue('HTTP, one message a request', figureOf(single), { atLeast: 10_000 }),
        checkValue('HTTP, batches', figureOf(batched), { atLeast: 200_000 }),
      ],
    };
  },
};
