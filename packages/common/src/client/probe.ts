import { clearTimeout, setTimeout } from '../async/index.ts';
import { hasCode } from '../protocol/index.ts';
import { prefetchHost } from '../zookeeper/index.ts';
import { type BrokerTarget, Connection } from './connection.ts';

/** Resolves if the broker that `target` means is there, whether or not it would let us in. */
export async function probe(target: BrokerTarget, timeoutMs: number): Promise<void> {
  await prefetchHost(target.host);
  const connection = new Connection(target);
  const deadline = setTimeout(() => connection.close('it does not answer'), timeoutMs);
  try {
    await connection.greeting;
  } catch (error) {
    // Only the one that was meant gets as far as asking who is there.
    if (!hasCode(error, 'UNAUTHENTICATED')) throw error;
  } finally {
    clearTimeout(deadline);
    connection.close();
  }
}
