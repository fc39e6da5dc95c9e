import { posix } from 'node:path';
import type { Acl } from './acls.ts';
import { unescapeName } from './escaping.ts';
import type { ZNode } from './operations.ts';
import { aclRequest, childrenRequest, dataRequest, existsRequest, type Request } from './requests.ts';
import type { ReadContext } from './watched-value.ts';
import type { Send } from './znode-client.ts';

/** Reads the current value for a `WatchedValue`, and sets the watches that report its next change. */
type Read<T> = (reading: ReadContext<T>) => Promise<T>;

export function nodeReading(path: string): Read<ZNode | undefined> {
  return ({ send }) => readOrAwait(send, path, dataRequest);
}

/** Reads a node's ACL. A change of the ACL fires no watch, so it is read again only when the node's data is written. */
export function aclReading(path: string): Read<Acl | undefined> {
  return async ({ send }) => (await readOrAwait(send, path, dataRequest)) && send(aclRequest(path));
}

export function childrenReading(path: string): Read<readonly string[]> {
  return async ({ send }) =>
    ((await readOrAwait(send, path, childrenRequest)) ?? []).map(unescapeName).sort();
}

/** Reads a node's children with their data. A later read fetches only the children that are new or have changed. */
export function childNodesReading(path: string): Read<ReadonlyMap<string, ZNode>> {
  let children = new Map<string, string>();

  return async ({ send, previous, isStale, follow, unfollow }) => {
    if (isStale(path)) {
      const segments = (await readOrAwait(send, path, childrenRequest)) ?? [];
      const listed = new Map(
        segments.sort().map((segment) => [posix.join(path, segment), unescapeName(segment)]),
      );
      for (const child of children.keys()) if (!listed.has(child)) unfollow(child);
      for (const child of listed.keys()) if (!children.has(child)) follow(child);
      children = listed;
    }
    // A child that has been removed meanwhile gets no watch, but its removal has fired the parent's watch.
    const entries = await Promise.all(
      Array.from(children, async ([child, name]) => {
        const known = isStale(child) ? undefined : previous.get(name);
        return [name, known ?? (await send(dataRequest(child, true)))] as const;
      }),
    );
    return new Map(entries.filter((entry): entry is [string, ZNode] => entry[1] !== undefined));
  };
}

/** Reads a node and sets a watch on it. If the node is absent, the watch fires when it is created. */
async function readOrAwait<T>(
  send: Send,
  path: string,
  request: (path: string, watch: boolean) => Request<T | undefined>,
): Promise<T | undefined> {
  for (;;) {
    const found = await send(request(path, true));
    if (found !== undefined || !(await send(existsRequest(path, true)))) return found;
  }
}
