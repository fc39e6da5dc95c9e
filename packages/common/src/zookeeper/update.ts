import { MetaqError } from '../protocol/index.ts';
import type { Codec } from './codecs.ts';
import { isOutcomeUnknown, isRefused, repeatIfLost } from './failures.ts';
import type { Operation } from './operations.ts';
import type { ZNodeTree } from './tree.ts';

export interface Versioned<T> {
  value: T;
  version: number;
}

export async function readNode<T>(
  tree: ZNodeTree,
  path: string,
  codec: Codec<T>,
): Promise<Versioned<T> | undefined> {
  const node = await tree.read(path);
  return node && { value: codec.decode(node.data, tree.absolute(path)), version: node.version };
}

/**
 * Changes a persistent node by compare-and-set, or creates it under an existing parent. `change` gets the value
 * that stands and returns the next, or `undefined` to leave it. Resolves to what stands afterwards.
 *
 * `change` runs again after each conflict. It must know its own work when it sees it: if a reply is lost and
 * others write before the link is back, nothing else can tell whether the first attempt landed.
 */
export async function updateNode<T>(
  tree: ZNodeTree,
  path: string,
  codec: Codec<T>,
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
      try {
        // A write whose reply was lost may land even after a read. Repeating it settles that: only one can land.
        await repeatIfLost(() =>
          tree.transact([write]).catch((error) => {
            if (isOutcomeUnknown(error)) doubted = { data, version };
            throw error;
          }),
        );
        return { value, version };
      } catch (error) {
        if (!isRefused(error, 'bad-version', node ? 'no-node' : 'node-exists')) throw error;
      }
    }
  } catch (error) {
    if (doubted === undefined || !(error instanceof MetaqError)) throw error;
    throw new MetaqError(error.code, error.message, { outcome: 'unknown', cause: error });
  }
}
