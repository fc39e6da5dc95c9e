import { posix } from 'node:path';
import type { Acl } from './acls.ts';
import { unescapeName } from './escaping.ts';
import type { ZNode } from './operations.ts';
import { aclRequest, childrenRequest, dataRequest, existsRequest, type Request } from './requests.ts';
import type { Send } from './tree.ts';
import type { Reading } from './watched-value.ts';

/** How each kind of view reads its value and leaves its watches. */
type Read<T> = (reading: Reading<T>) => Promise<T>;

export function nodeReading(path: string): Read<ZNode | undefined> {
  return ({ send }) => readOrAwait(send, path, dataRequest);
}

/** Only a write of the node's data wakes it. */
export function aclReading(path: string): Read<Acl | undefined> {
  return async ({ send }) => (await readOrAwait(send, path, dataRequest)) && send(aclRequest(path));
}

export function childrenReading(path: string): Read<readonly string[]> {
  return async ({ send }) =>
    ((await readOrAwait(send, path, childrenRequest)) ?? []).map(unescapeName).sort();
}

/** Reads only the children that are new or have changed. */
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
    // A child that is gone by now leaves no watch, but its parent's has fired.
    const entries = await Promise.all(
      Array.from(children, async ([child, name]) => {
        const known = isStale(child) ? undefined : previous.get(name);
        return [name, known ?? (await send(dataRequest(child, true)))] as const;
      }),
    );
    return new Map(entries.filter((entry): entry is [string, ZNode] => entry[1] !== undefined));
  };
}

/** Leaves a watch either way: on the node, or on its creation. */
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
