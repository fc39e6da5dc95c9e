import { performance, sleep } from '@metaq/common/async';
import type { ClusterClient } from '@metaq/common/client';
import { checkGroup } from '../queries/nodes.ts';
import { surveyGroups } from '../survey.ts';
import { explainLag, GroupLagTrends, type LagFinding, type WatchedGroup } from './index.ts';
import { KAFKA_COMMIT_INTERVAL_MS } from './trends.ts';

export interface GroupDiagnosis {
  group: string;
  /** The findings are ordered with the most urgent first. There are none while the group keeps up. */
  findings: LagFinding[];
}

/** Members commit once a second, so this is about the shortest time over which a rate can be measured. */
const MEASURING_MS = 3000;

/** Samples the group once, and again after a wait if the cause depends on rates that its members do not report. */
export async function diagnoseGroup(
  cluster: ClusterClient,
  group: string,
  isVisible: (topic: string) => boolean = () => true,
): Promise<GroupDiagnosis> {
  await checkGroup(cluster.registry, group);
  const trends = new GroupLagTrends();
  const look = async (): Promise<WatchedGroup> => {
    const [watched] = trends.add(await surveyGroups(cluster, [group]), performance.now()) as [WatchedGroup];
    const partitions = watched.partitions.filter(({ topic }) => isVisible(topic));
    return partitions.length === watched.partitions.length
      ? watched
      : { ...watched, partitions, letterRate: null };
  };
  const first = await look();
  const { findings } = explainLag(first);
  if (first.letterCount === null && findings.every(({ cause }) => cause !== 'measuring'))
    return { group, findings };
  await sleep(first.protocol === 'kafka' ? KAFKA_COMMIT_INTERVAL_MS + MEASURING_MS : MEASURING_MS);
  return { group, findings: explainLag(await look()).findings };
}
