import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import type { Socket } from 'node:net';

/** Whether the other end of a connection on loopback is in that process. Only Linux tells. */
export function comesFrom(pid: number | undefined, { remotePort, localPort }: Socket) {
  const ends = [remotePort, localPort].map(
    (port = 0) => `0100007F:${port.toString(16).toUpperCase().padStart(4, '0')}`,
  );
  const table = unlessGone(() => readFileSync('/proc/net/tcp', 'utf8')) ?? '';
  const row = table.split('\n').find((line) => line.includes(ends.join(' ')));
  const link = `socket:[${row?.trim().split(/\s+/)[9]}]`;
  const descriptors = unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? [];
  return descriptors.some((fd) => unlessGone(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) === link);
}

function unlessGone<T>(read: () => T) {
  try {
    return read();
  } catch {
    return undefined;
  }
}
