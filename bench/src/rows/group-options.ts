import type { GroupFeature } from '../client/group-jobs.ts';
import { checkRatio, checkValue } from '../lab/check.ts';
import type { Contender } from '../lab/race.ts';
import { metaq } from '../systems/metaq.ts';
import { CONSUMED, GB, HOLDS, ONE_AT_A_TIME, type Row } from './row.ts';

const FEATURES: GroupFeature[] = ['broadcast', 'balanced', 'consistent-hash', 'file store'];

export const groupOptionsRow: Row = {
  name: 'group-options',
  title: 'Tags, broadcast, strategies and offset stores',
  diskBytes: GB,
  async measure(lab) {
    const broker = metaq();
    const topic = 'tagged-runs';
    const chunks = lab.scaled(300);
    await lab.run(broker, { job: { name: 'sendTaggedRuns', chunks }, tuning: ONE_AT_A_TIME, topic });
    const readWith = (feature: GroupFeature): Contender =>
      lab.contender(broker, {
        label: feature,
        job: { name: 'consumeWith', chunks, feature },
        topic,
        tunings: [ONE_AT_A_TIME],
      });
    const [plain, tagged, others] = [readWith('plain'), readWith('tags'), FEATURES.map(readWith)];
    const figureOf = await lab.race([plain, tagged, ...others], CONSUMED);
    const moved = figureOf(tagged, { reading: 'movedPercent', unit: '%' });
    return {
      checks: [
        checkValue('Bytes moved for a tag that matches 1%, in runs of 100', moved, { atMost: 5 }),
        ...others.map((other) =>
          checkRatio(`Consume, ${other.label}`, figureOf(other), figureOf(plain), { atLeast: HOLDS }),
        ),
      ],
    };
  },
};
