/** Handles the hello request that opens a connection. The password is checked between the two steps in this file. */
import { BROKER_USER } from '@metaq/common/client';
import { MetaqError, type ReplyOf, type RequestOf, WIRE_VERSION } from '@metaq/common/protocol';
import { BATCH_VERSION } from '@metaq/common/records';
import type { ApiOptions } from '../../api/options.ts';
import type { Principal } from '../../security/principal.ts';

type Hello = RequestOf<'hello'>;

export interface HelloOptions extends Pick<ApiOptions, 'settings' | 'replication'> {
  clusterId: string;
  storageId: string;
}

/** Refuses a peer that means to reach another broker or replica. The errors reveal nothing that ZooKeeper does not. */
export function checkAddressee({ clusterId, storageId, settings }: HelloOptions, hello: Hello): void {
  const { brokerId, replicaId } = settings;
  if (!hello.versions.includes(WIRE_VERSION)) {
    throw new MetaqError(
      'UNSUPPORTED_VERSION',
      `The broker speaks protocol version ${WIRE_VERSION}, and this client ${hello.versions.join(' and ')}. Upgrade the older one.`,
    );
  }
  if ((hello.clusterId ?? clusterId) !== clusterId || (hello.brokerId ?? brokerId) !== brokerId)
    throw belongsTo(`broker ${brokerId} of cluster ${clusterId}`);
  if ((hello.replicas?.to ?? storageId) !== storageId) throw belongsTo('another replica');
  if ((hello.replicaId ?? replicaId) !== replicaId) throw belongsTo(`replica ${replicaId}`);
}

/** An external client wants the leader, and does not run inside a broker's process. */
export function isExternalClient({ replicas, replicaId, auth }: Hello): boolean {
  return !replicas && replicaId === undefined && auth?.user !== BROKER_USER;
}

/** Throws if the peer may not replicate, or if it wants the leader and this replica does not lead. */
export function helloReply(options: HelloOptions, hello: Hello, principal: Principal): ReplyOf<'hello'> {
  const { clusterId, settings, replication } = options;
  if (hello.replicas && !principal.isBroker) throw new MetaqError('FORBIDDEN', 'Only brokers may replicate.');
  if (isExternalClient(hello)) replication.onClientCall();
  if (!hello.replicas && hello.replicaId === undefined) replication.checkLeading();
  const { brokerId, maxMessageSize: maxMessageBytes } = settings;
  const inSync = replication.setSnapshot?.view.set.inSync.length;
  const status = {
    role: replication.status.role,
    problem: replication.problem,
    peersUp: replication.peersUp,
  };
  return {
    version: WIRE_VERSION,
    clusterId,
    brokerId,
    maxMessageBytes,
    inSync,
    status,
    batchVersion: BATCH_VERSION,
  };
}

function belongsTo(owner: string): MetaqError {
  return new MetaqError('WRONG_BROKER', `That address now belongs to ${owner}.`);
}
