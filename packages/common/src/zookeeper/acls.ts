/**
 * Decides who may write which ZooKeeper node. Anyone may read. Nodes inherit no ACLs, so whoever creates one must name
 * every writer. Clients learn the writers from the roster, which is the ACL of the node `/acl`.
 */
import { paths } from './paths.ts';

export type Acl = readonly { perms: number; scheme: string; id: string }[];

const READ = 1;
const ADMIN = 16;
const ALL = 31;
const ANYONE = { scheme: 'world', id: 'anyone' };

const OPEN_ACL: Acl = [{ perms: ALL, ...ANYONE }];

/** The server replaces this entry with one for each id of the connection that sends it. */
export const OWNERS_ACL: Acl = [{ perms: ALL, scheme: 'auth', id: '' }];

/** Returns an ACL that gives these users every right. The ids are the digests that ZooKeeper has computed. */
export function ownedBy(ids: readonly string[]): Acl {
  return ids.map((id) => ({ perms: ALL, scheme: 'digest', id }));
}

/** Builds the roster. Clients get the `ADMIN` right, because ZooKeeper would otherwise hide the digests from them. */
export function rosterOf(brokerId: string, clientIds: readonly string[]): Acl {
  return [
    { perms: READ, ...ANYONE },
    ...ownedBy([brokerId]),
    ...[...new Set(clientIds)].map((id) => ({ perms: READ | ADMIN, scheme: 'digest', id })),
  ];
}

/** A broker tries out ACLs on an ephemeral node whose name starts with this prefix. */
export const PROBE_PREFIX = 'metaq-acl-probe-';

/** Tells whether clients write to this path, which is relative to the root. */
export function isClientPath(path: string): boolean {
  return [paths.groups, paths.transactions, paths.storedOffsets, paths.allPastRedrives].some((top) =>
    isWithin(path, top),
  );
}

function isWithin(path: string, top: string): boolean {
  return path === top || path.startsWith(`${top}/`);
}

/** Derives the ACL of each node from the roster, which it holds. */
export class ZooKeeperAclPolicy {
  /** Without a roster, anyone may write any node. */
  roster: Acl | undefined;
  readonly #prefix: string;

  constructor(root: string) {
    this.#prefix = root === '/' ? '' : root;
  }

  /** Returns the ACL for a node. Nodes above the root may be shared with other systems, and are left open. */
  readonly of = (absolutePath: string): Acl => {
    if (!this.roster || !isWithin(absolutePath, this.#prefix)) return OPEN_ACL;
    const path = absolutePath.slice(this.#prefix.length);
    if (path === paths.acl) return this.roster;
    return this.roster.flatMap((entry) => {
      if (entry.perms !== (READ | ADMIN)) return [entry];
      return isClientPath(path) ? [{ ...entry, perms: ALL & ~ADMIN }] : [];
    });
  };
}
