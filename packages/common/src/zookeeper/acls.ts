/**
 * Who may write which node. Anyone may read. ZooKeeper's nodes inherit nothing, so whoever creates one must name
 * every writer, and clients learn those from the roster: the ACL of the node `/acl`.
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

/** The ids are digests, as ZooKeeper has made them. */
export function ownedBy(ids: readonly string[]): Acl {
  return ids.map((id) => ({ perms: ALL, scheme: 'digest', id }));
}

/** Without `ADMIN`, ZooKeeper would hide the digests from the clients. */
export function rosterOf(brokerId: string, clientIds: readonly string[]): Acl {
  return [
    { perms: READ, ...ANYONE },
    ...ownedBy([brokerId]),
    ...[...new Set(clientIds)].map((id) => ({ perms: READ | ADMIN, scheme: 'digest', id })),
  ];
}

/** Begins the name of an ephemeral node on which a broker tries out ACLs. */
export const PROBE_PREFIX = 'metaq-acl-probe-';

/** Whether clients write there. The path is relative to the root. */
export function isClientPath(path: string): boolean {
  return [paths.groups, paths.transactions, paths.storedOffsets, paths.allPastRedrives].some((top) =>
    isWithin(path, top),
  );
}

function isWithin(path: string, top: string): boolean {
  return path === top || path.startsWith(`${top}/`);
}

/** The ACLs of one registry's nodes. */
export class Acls {
  /** Without one, nodes are open. */
  roster: Acl | undefined;
  readonly #prefix: string;

  constructor(root: string) {
    this.#prefix = root === '/' ? '' : root;
  }

  /** What lies above the root may be shared with others, and is left open. */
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
