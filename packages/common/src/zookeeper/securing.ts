/** Gives the nodes that exist the ACLs that new ones get. */
import { posix } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type Acls, isClientPath, PROBE_PREFIX } from './acls.ts';
import { isRefused } from './failures.ts';
import { paths } from './paths.ts';
import { aclRequest, childrenRequest, setAclRequest } from './requests.ts';
import type { Send, ZNodeTree } from './tree.ts';

export interface Securing {
  /** How many nodes got another ACL. */
  changed: number;
  /** Nodes that somebody else's ACL guards, or that others share. */
  skipped: Set<string>;
}

const TOPS = [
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

/** Safe to repeat, also after a crash or beside another broker. When all is in order it reads one node. */
export async function secureTree(tree: ZNodeTree, send: Send, acls: Acls): Promise<Securing> {
  const result: Securing = { changed: 0, skipped: new Set() };
  const isRight = async (path: string): Promise<boolean> => {
    const standing = await send(aclRequest(tree.absolute(path)));
    return standing === undefined || isDeepStrictEqual(standing, acls.of(tree.absolute(path)));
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
  // A parent comes first, so that no stranger adds a child behind the listing.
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
  // A new ACL wakes no watch, and a write does.
  await tree.write(paths.acl, 'applying');
  if (await isShared(tree)) result.skipped.add('/');
  else await correct('/');

  // Twice, for the nodes that clients made before they had heard of the roster.
  for (let pass = 0; pass < 2; pass++) {
    const waiting: string[] = [...TOPS];
    while (waiting.length > 0)
      for (const children of await Promise.all(waiting.splice(-NODES_AT_ONCE).map(visit)))
        for (const child of children) waiting.push(child);
  }
  await tree.write(paths.acl, 'applied');
  return result;
}

/** Closing the top of an ensemble would lock out the other systems that use it. */
async function isShared(tree: ZNodeTree): Promise<boolean> {
  const own: string[] = [...TOPS, paths.acl, '/zookeeper'];
  const isForeign = (name: string): boolean => !own.includes(`/${name}`) && !name.startsWith(PROBE_PREFIX);
  return (await tree.children('/')).some(isForeign) && tree.root === '/';
}
