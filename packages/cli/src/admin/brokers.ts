import type {
  Admin,
  BrokerInfo,
  BrokerRemoval,
  DrainStatus,
  LeavingMessages,
  ReplicaReload,
  ReplicaRemoval,
} from '@metaq/admin';
import { wholeNumber } from '../arguments.ts';
import type { MetaqCommand } from '../command.ts';
import { counted, page, problemsOf, table } from '../table.ts';
import { tell } from '../terminal.ts';
import { adminAction, type Flags, outcome } from './action.ts';

const NO_BROKERS = 'No broker has joined this cluster.';

export function addBrokerCommands(program: MetaqCommand): void {
  const list = adminAction((admin) => admin.brokers(), showBrokers);
  const brokers = program
    .listCommand('brokers', 'list the brokers and their replicas, or change them', list)
    .examples('metaq brokers', 'metaq brokers --json');

  brokers
    .command('drain')
    .description('move keys and new messages off a broker, and wait until every group has read the rest')
    .argument('<brokerId>', 'the broker to empty', wholeNumber(0))
    .option('--no-wait', 'start the drain and return')
    .option('--accept-data-loss', 'give up its messages in topics that no group reads')
    .option('--cancel', 'put the broker back in service')
    .examples('metaq brokers drain 2', 'metaq brokers drain 2 --cancel')
    .action(adminAction(drain, showDrain));

  brokers
    .command('remove')
    .description('take a broker that is drained and stopped out of the cluster')
    .argument('<brokerId>', 'the broker', wholeNumber(0))
    .option('--accept-data-loss', 'give up its unread messages, or all of them if it has not been drained')
    .executeOption()
    .examples('metaq brokers remove 2', 'metaq brokers remove 2 --execute')
    .action(
      adminAction(
        (admin, { execute, acceptDataLoss }, id: number) =>
          admin.removeBroker(id, { execute, acceptDataLoss }),
        showRemoval,
      ),
    );

  brokers
    .command('remove-replica')
    .description('take a replica out of its set')
    .argument('<brokerId>', 'the broker', wholeNumber(0))
    .argument('<replicaId>', 'its replica', wholeNumber(0))
    .executeOption()
    .examples('metaq brokers remove-replica 0 2 --execute')
    .action(
      adminAction(
        (admin, { execute }, ...ids: [number, number]) => admin.removeReplica(...ids, { execute }),
        showReplicaRemoval,
      ),
    );

  brokers
    .command('reload')
    .description('have each replica read its server.ini again, as SIGHUP does')
    .argument('[brokerId]', 'only this broker', wholeNumber(0))
    .examples('metaq brokers reload', 'metaq brokers reload 0')
    .action(
      adminAction(
        (admin, _, brokerId?: number) => admin.reloadBrokers(brokerId),
        (reloads) => reloads.map(showReload).join('\n') || NO_BROKERS,
        (reloads) => reloads.some(({ problem }) => problem !== null),
      ),
    );
}

function drain(admin: Admin, { cancel, wait, acceptDataLoss }: Flags, id: number): Promise<DrainStatus> {
  if (cancel) return admin.cancelDrain(id);
  let hasBegun = false;
  const onProgress = ({ waitingFor }: DrainStatus): void => {
    if (!hasBegun) tell(`Draining broker ${id}.`);
    hasBegun = true;
    for (const line of waitingFor) tell(`  ${line}`);
  };
  return admin.drainBroker(id, { wait, acceptDataLoss, onProgress });
}

function showDrain({ brokerId, state, leaving }: DrainStatus): string {
  const advice = state === 'drained' ? ', and can be stopped' : '';
  return page(showLeaving(leaving), `Broker ${brokerId} is ${state}${advice}.`);
}

function showReplicaRemoval(removal: ReplicaRemoval): string {
  const { brokerId, replicaId, executed, replicaCount, copiesInSync } = removal;
  const rest = `${counted(replicaCount, 'replica')}, ${copiesInSync} in sync`;
  return outcome(
    executed,
    'remove',
    'Removed',
    `replica ${replicaId} of broker ${brokerId}, leaving ${rest}`,
  );
}

async function showBrokers(brokers: BrokerInfo[]): Promise<string> {
  if (brokers.length === 0) return NO_BROKERS;
  // This import is deferred because it loads the ZooKeeper client, which some commands never need.
  const { formatServer } = await import('@metaq/common/zookeeper');
  const rows = brokers.flatMap((broker) => broker.replicas.map((replica) => ({ broker, ...replica })));
  const yesOrNo = (flag: boolean | null): string | null => (flag === null ? null : flag ? 'yes' : 'no');
  return page(
    table(rows, {
      BROKER: ({ broker }) => broker.brokerId,
      REPLICA: 'replicaId',
      ADDRESS: formatServer,
      KAFKA: ({ kafka }) => kafka && formatServer(kafka),
      HTTP: 'httpPort',
      ROLE: ({ broker, up, leads }) => (!up ? 'down' : leads ? 'leader' : broker.up ? 'follower' : 'waiting'),
      'IN SYNC': ({ inSync }) => yesOrNo(inSync),
      'COPIES UP': ({ broker: { replicas } }) =>
        `${replicas.filter(({ up, inSync }) => up && inSync).length} of ${replicas.length}`,
      READS: ({ broker }) => yesOrNo(broker.up),
      WRITES: ({ broker }) => yesOrNo(broker.writable),
      STATE: ({ broker }) => broker.state,
    }),
    problemsOf([...brokers, ...rows]),
  );
}

/** Describes the messages that would leave the cluster with a drained broker. It is empty if there are none. */
function showLeaving(leaving: LeavingMessages | null): string {
  if (!leaving?.messages) return '';
  const held = `The broker takes ${counted(leaving.messages, 'message')} out of the cluster`;
  if (leaving.unread === 0) return `${held}. No group is waiting for them.`;
  return page(
    `${held}. No group has read ${leaving.unread} of them.`,
    table(leaving.topics, { TOPIC: 'topic', UNREAD: 'unread' }),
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
    unread.length > 0 && table(unread, { GROUP: 'group', TOPIC: 'topic', UNREAD: 'messages' }),
    up && 'It is running, and has to be stopped first.',
    outcome(executed, 'remove', 'Removed', `broker ${brokerId}`),
  );
}

function showReload({ brokerId, replicaId, changes, needsRestart, problem }: ReplicaReload): string {
  const name = `Broker ${brokerId}, replica ${replicaId}`;
  if (problem !== null) return `${name}: not reloaded. ${problem}`;
  const restart = needsRestart.length > 0 ? [`needs a restart: ${needsRestart.join(', ')}`] : [];
  return [`${name}: reloaded.`, ...changes, ...restart].join('\n  ');
}
