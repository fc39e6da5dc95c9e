/** The two halves of a hello. The password is checked between them. */
import { BROKER_USER } from '@metaq/common/client';
import { MetaqError, type ReplyOf, type RequestOf, WIRE_VERSION } from '@metaq/common/protocol';
import type { Service } from '../../api/service.ts';
import type { Principal } from '../../security/principal.ts';

/** Refuses a peer that means to reach somebody else. It tells nothing that the registry does not. */
export function checkAddressee({ clusterId, storageId, settings }: Service, hello: RequestOf<'hello'>): void {
  const { brokerId, replicaId } = settings;
  if (!hello.versions.includes(WIRE_VERSION)) {
    throw new MetaqError(
      'UNSUPPORTED_VERSION',
      `It speaks protocol version ${WIRE_VERSION}, and this client ${hello.versions.join(' and ')}. Upgrade the older one.`,
    );
  }
  if ((hello.clusterId ?? clusterId) !== clusterId || (hello.brokerId ?? brokerId) !== brokerId)
    throw belongsTo(`broker ${brokerId} of cluster ${clusterId}`);
  if ((hello.replicas?.to ?? storageId) !== storageId) throw belongsTo('another replica');
  if ((hello.replicaId ?? replicaId) !== replicaId) throw belongsTo(`replica ${replicaId}`);
}

/** Whether it comes from a client that wants the leader, and that does not run inside a broker. */
export function isFromOutside({ replicas, replicaId, auth }: RequestOf<'hello'>): boolean {
  return !replicas && replicaId === undefined && auth?.user !== BROKER_USER;
}

export function welcome(
  { clusterId, settings, replication }: Service,
  hello: RequestOf<'hello'>,
  who: Principal,
): ReplyOf<'hello'> {
  if (hello.replicas && !who.isBroker) throw new MetaqError('FORBIDDEN', 'Only brokers may replicate.');
  if (isFromOutside(hello)) replication.onClientCall();
  if (!hello.replicas && hello.replicaId === undefined) replication.checkLeading();
  const { brokerId, maxMessageSize: maxMessageBytes } = settings;
  const inSync = replication.setSnapshot?.view.set.inSync.length;
  const status = {
    role: replication.status.role,
    problem: replication.problem,
    peersUp: replication.peersUp,
  };
  return { version: WIRE_VERSION, clusterId, brokerId, maxMessageBytes, inSync, status };
}

function belongsTo(owner: string): MetaqError {
  return new MetaqError('WRONG_BROKER', `That address now belongs to ${owner}.`);
}
