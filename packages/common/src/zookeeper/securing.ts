/** Applies the current ACLs to the nodes that already exist. */
import { posix } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { isClientPath, PROBE_PREFIX, type ZooKeeperAclPolicy } from './acls.ts';
import { isRefused } from './failures.ts';
import { paths } from './paths.ts';
import { aclRequest, childrenRequest, setAclRequest } from './requests.ts';
import type { Send, ZNodeClient } from './znode-client.ts';

export interface AclUpdate {
  changed: number;
  /** Holds the paths that were left alone, because another user's ACL guards them or other systems share them. */
  skipped: Set<string>;
}

const TOP_NODES = [
  paths.cluster,
  paths.brokers,
  paths.topics,
  paths.deletedTopics,
  paths.groups,
  paths.transactions,
  paths.storedOffsets,
  paths.allPastRedrives,
];
const NODES_AT_ONCE = 500;

/**
 * This is safe to repeat, also after a crash or beside another broker. If the ACLs are up to date, it reads only one
 * node.
 */
export async function secureTree(
  tree: ZNodeClient,
  send: Send,
  acls: ZooKeeperAclPolicy,
): Promise<AclUpdate> {
  const result: AclUpdate = { changed: 0, skipped: new Set() };
  const isRight = async (path: string): Promise<boolean> => {
    const stored = await send(aclRequest(tree.absolute(path)));
    return stored === undefined || isDeepStrictEqual(stored, acls.of(tree.absolute(path)));
  };
  const correct = async (path: string): Promise<void> => {
    if (await isRight(path)) return;
    try {
      await send(setAclRequest(tree.absolute(path), acls.of(tree.absolute(path))));
      result.changed++;
    } catch (error) {
      // A client's node must not keep brokers from starting.
      if (isRefused(error, 'no-auth') && isClientPath(path)) result.skipped.add(path);
      else if (!isRefused(error, 'no-node')) throw error;
    }
  };
  // A parent is secured before its children are listed, so that no stranger can add a child after the listing.
  const visit = async (path: string): Promise<string[]> => {
    await correct(path);
    const names = await send(childrenRequest(tree.absolute(path), false)).catch((error) =>
      isRefused(error, 'no-auth') ? [] : Promise.reject(error),
    );
    return (names ?? []).map((name) => posix.join(path, name));
  };

  if ((await tree.read(paths.acl))?.data === 'applied' && (await isRight(paths.acl))) return result;
  await tree.ensure(paths.acl);
  await tree.write(paths.acl, 'applying');
  await correct(paths.acl);
  // A new ACL fires no watch, so this write is what tells the clients.
  await tree.write(paths.acl, 'applying');
  if (await isShared(tree)) result.skipped.add('/');
  else await correct('/');

  // The second pass catches the nodes that clients created before they had read the new roster.
  for (let pass = 0; pass < 2; pass++) {
    const waiting: string[] = [...TOP_NODES];
    while (waiting.length > 0)
      for (const children of await Promise.all(waiting.splice(-NODES_AT_ONCE).map(visit)))
        for (const child of children) waiting.push(child);
  }
  await tree.write(paths.acl, 'applied');
  return result;
}

/** Tells whether other systems use the ensemble's top node, in which case restricting it would lock them out. */
async function isShared(tree: ZNodeClient): Promise<boolean> {
  const own: string[] = [...TOP_NODES, paths.acl, '/zookeeper'];
  const isForeign = (name: string): boolean => !own.includes(`/${name}`) && !name.startsWith(PROBE_PREFIX);
  return (await tree.children('/')).some(isForeign) && tree.root === '/';
}
