import type { BrokerRemoval, LeavingMessages, ReplicaReload } from '@metaq/admin';
import { type ExecuteOptions, outcome, report } from './report.ts';
import { counted, page, table } from './table.ts';

export async function remove(
  brokerId: number,
  options: ExecuteOptions & { acceptDataLoss?: boolean },
): Promise<void> {
  const { execute, acceptDataLoss } = options;
  await report(options, (admin) => admin.removeBroker(brokerId, { execute, acceptDataLoss }), showRemoval);
}

export async function removeReplica(
  brokerId: number,
  replicaId: number,
  options: ExecuteOptions,
): Promise<void> {
  await report(
    options,
    (admin) => admin.removeReplica(brokerId, replicaId, { execute: options.execute }),
    ({ executed, replicaCount, copiesInSync }) =>
      outcome(
        executed,
        ['remove', 'Removed'],
        `replica ${replicaId} of broker ${brokerId}, leaving ${counted(replicaCount, 'replica')}, ${copiesInSync} in sync`,
      ),
  );
}

export async function reload(brokerId: number | undefined, options: ExecuteOptions): Promise<void> {
  const reloads = await report(
    options,
    (admin) => admin.reloadBrokers(brokerId),
    (all) => all.map(showReload).join('\n') || 'No broker has joined this cluster.',
  );
  if (reloads.some(({ problem }) => problem !== null)) process.exitCode = 1;
}

/** What a drain has counted. It is empty if nothing leaves. */
export function showLeaving(leaving: LeavingMessages | null): string {
  if (!leaving?.messages) return '';
  const held = `The broker takes ${counted(leaving.messages, 'message')} out of the cluster`;
  if (leaving.unread === 0) return `${held}. No group is waiting for them.`;
  return page(
    `${held}. No group has read ${leaving.unread} of them.`,
    table(leaving.topics, { TOPIC: ({ topic }) => topic, UNREAD: ({ unread }) => unread }),
  );
}

function showRemoval(removal: BrokerRemoval): string {
  const { brokerId, executed, up, undrained, undrainedMessages, unread, leaving } = removal;
  return page(
    showLeaving(leaving),
    !executed && Boolean(leaving?.unread) && 'Giving those up takes --accept-data-loss.',
    undrained.length > 0 &&
      `Broker ${brokerId} has not been drained. It holds ${counted(undrainedMessages, 'message')} in ` +
        `${counted(undrained.length, 'topic')}, and they ` +
        (executed ? 'have left the cluster.' : 'would leave the cluster, which takes --accept-data-loss.'),
    unread.length > 0 &&
      table(unread, {
        GROUP: ({ group }) => group,
        TOPIC: ({ topic }) => topic,
        UNREAD: ({ messages }) => messages,
      }),
    up && 'It is running, and has to be stopped first.',
    outcome(executed, ['remove', 'Removed'], `broker ${brokerId}`),
  );
}

function showReload({ brokerId, replicaId, changes, needsRestart, problem }: ReplicaReload): string {
  const name = `Broker ${brokerId}, replica ${replicaId}`;
  if (problem !== null) return `${name}: not reloaded. ${problem}`;
  const restart = needsRestart.length > 0 ? [`needs a restart: ${needsRestart.join(', ')}`] : [];
  return [`${name}: reloaded.`, ...changes, ...restart].join('\n  ');
}
