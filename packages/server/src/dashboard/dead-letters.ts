/** Builds the dashboard's counts of dead letters, filtered by the user's rights. */

import { sumOfKnown } from '@metaq/admin/lag';
import type { GroupLetters, LetterCounts, LetterSource } from '@metaq/admin/letter-counter';
import type { Principal } from '@metaq/broker';
import { MetaqError } from '@metaq/common/protocol';
import type { ClusterMonitor } from '../monitor/cluster-monitor.ts';
import { type GroupListing, MAX_WAIT_MS } from './overview.ts';

export interface LettersView extends GroupLetters, LetterCounts {
  rate: number | null;
  isPartial: boolean;
}

export type LettersOverview = GroupListing<LettersView>;

/** The `sources`, which give the state of each dead letter, are included only if `only` names a group. */
export async function lettersOf(
  monitor: ClusterMonitor,
  caller: Principal,
  only?: string,
): Promise<LettersOverview> {
  if (only !== undefined) caller.checkGroup(only);
  const { last, problem, stale } = await monitor.letters.read(MAX_WAIT_MS);
  if (!last && problem) throw new MetaqError('ZOOKEEPER_UNAVAILABLE', problem);
  const groups = last?.value
    .filter(({ group }) => caller.mayUseGroup(group) && (only === undefined || group === only))
    .map((letters) => {
      const sources = letters.sources.filter(
        ({ topic, letterTopic }) => caller.mayReadAll(topic) || caller.mayReadAll(letterTopic),
      );
      const isPartial = letters.problem !== null;
      return { ...letters, ...totalsOf(sources), isPartial, sources: only === undefined ? [] : sources };
    });
  return { groups: groups ?? null, stale };
}

function totalsOf(sources: readonly LetterSource[]): LetterCounts & Pick<LettersView, 'rate'> {
  const total = (state: keyof LetterCounts): number =>
    sources.reduce((sum, { counts }) => sum + counts[state], 0);
  return {
    open: total('open'),
    pending: total('pending'),
    redriven: total('redriven'),
    orphaned: total('orphaned'),
    rate: sumOfKnown(sources.map(({ rate }) => rate)),
  };
}
