/**
 * Who may write which node. Anyone may read. ZooKeeper's nodes inherit nothing, so whoever creates one must name
 * every writer, and clients learn those from the roster: the ACL of the node `/acl`.
 */
import { createHash } from 'node:crypto';
import { paths } from './paths.ts';

export type Acl = readonly { perms: number; scheme: string; id: string }[];

const READ = 1;
const ADMIN = 16;
const ALL = 31;
const ANYONE = { scheme: 'world', id: 'anyone' };

const OPEN_ACL: Acl = [{ perms: ALL, ...ANYONE }];

/** From `user:password` pairs. Without `ADMIN`, ZooKeeper would hide the digests from the clients. */
export function rosterOf(brokerAuth: string, clientAuths: readonly string[]): Acl {
  const clients = new Set(clientAuths.filter((auth) => auth !== brokerAuth));
  return [
    { perms: READ, ...ANYONE },
    { perms: ALL, ...identityOf(brokerAuth) },
    ...[...clients].sort().map((auth) => ({ perms: READ | ADMIN, ...identityOf(auth) })),
  ];
}

function identityOf(auth: string): { scheme: string; id: string } {
  const [user] = auth.split(':');
  return { scheme: 'digest', id: `${user}:${createHash('sha1').update(auth).digest('base64')}` };
}

/** Whether clients write there. The path is relative to the root. */
export function isClientPath(path: string): boolean {
  return [paths.groups, paths.transactions, paths.storedOffsets, paths.allPastRuns].some((top) =>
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
