import type { Logger } from '@metaq/common/protocol';
import type { Replication } from './replication.ts';

const CHECK_MS = 500;

/**
 * Logs each change of the replica's role, of the in-sync set and of what the replica waits for. Returns a function that
 * stops the logging. Every start involves some waiting, so a wait is not a warning while `isStarting` returns true.
 */
export function logStatus(replication: Replication, logger: Logger, isStarting: () => boolean): () => void {
  let last = '';
  const timer = setInterval(() => {
    const [level, text] = describe(replication, isStarting());
    if (level + text !== last) logger[level]({ epoch: replication.setSnapshot?.view.set.epoch }, text);
    last = level + text;
  }, CHECK_MS).unref();
  return () => clearInterval(timer);
}

function describe(replication: Replication, isStarting: boolean): [level: 'info' | 'warn', text: string] {
  const { status, setSnapshot, hasPeers } = replication;
  if (status.role === 'waiting')
    return [isStarting ? 'info' : 'warn', `This replica is not serving. ${status.reason}`];
  if (status.role === 'follower')
    return ['info', `Following, and ${status.isInSync ? 'in sync' : 'catching up'}`];
  if (status.stall !== undefined) return ['warn', `Leading, and refusing messages: ${status.stall}`];

  const { inSync = [], members = {} } = setSnapshot?.view.set ?? {};
  const ids = Object.keys(members).filter((id) => inSync.includes(members[id]?.storageId ?? ''));
  if (ids.length > 1) return ['info', `Leading, with replicas ${ids.join(', ')} in sync`];
  return hasPeers
    ? ['warn', 'Leading with the only copy: no other replica is in sync']
    : ['info', 'This broker keeps the only copy of its messages'];
}
