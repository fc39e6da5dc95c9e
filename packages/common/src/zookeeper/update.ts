import type { ZNodeCodec } from './codecs.ts';
import type { Operation } from './operations.ts';
import { paths } from './paths.ts';
import { fencedWrite, ifReplyLost, repeatIfLost, withOutcome } from './retries.ts';
import type { ZNodeClient } from './znode-client.ts';

export interface Versioned<T> {
  value: T;
  version: number;
}

export async function readNode<T>(
  tree: ZNodeClient,
  path: string,
  codec: ZNodeCodec<T>,
): Promise<Versioned<T> | undefined> {
  const node = await tree.read(path);
  return node && { value: codec.decode(node.data, tree.absolute(path)), version: node.version };
}

/** Reads a node's children, or `only` the named ones, into a map by name. A missing child is left out. */
export async function readChildren<T>(
  tree: ZNodeClient,
  parent: string,
  codec: ZNodeCodec<T>,
  only?: readonly string[],
): Promise<Map<string, T>> {
  const names = only ?? (await tree.children(parent));
  const nodes = await Promise.all(names.map((name) => readNode(tree, paths.child(parent, name), codec)));
  return new Map(names.flatMap((name, at) => (nodes[at] ? [[name, nodes[at].value] as const] : [])));
}

/**
 * Changes a persistent node by compare-and-set, or creates it under an existing parent. `change` gets the current value
 * and returns the next, or `undefined` to leave it. Resolves to the node's value afterwards.
 *
 * `change` runs again after each conflict, and must recognise a value that already has its change. If a reply is lost
 * and others write before the reconnect, nothing else can tell whether the first attempt was applied.
 */
export async function updateNode<T>(
  tree: ZNodeClient,
  path: string,
  codec: ZNodeCodec<T>,
  change: (current: T | undefined) => T | undefined,
): Promise<Versioned<T> | undefined> {
  let doubted: { data: string; version: number } | undefined;
  try {
    for (;;) {
      const [, node] = await repeatIfLost(() => Promise.all([tree.sync(), tree.read(path)]));
      const current = node && { value: codec.decode(node.data, tree.absolute(path)), version: node.version };
      if (doubted && node?.version === doubted.version && node.data === doubted.data) return current;
      const value = change(current?.value);
      if (value === undefined) return current;

      const data = codec.encode(value);
      const version = node ? node.version + 1 : 0;
      const write: Operation = node
        ? { type: 'write', path, data, version: node.version }
        : { type: 'create', path, data };
      const conflict = await fencedWrite(tree, [write], ifReplyLost);
      if (!conflict) return { value, version };
      if (conflict.isInDoubt) doubted = { data, version };
      // When a create is refused with this reason, the parent is missing.
      if (!node && conflict.refusal.reason === 'no-node') throw conflict.refusal;
    }
  } catch (error) {
    throw doubted ? withOutcome(error, 'unknown') : error;
  }
}
