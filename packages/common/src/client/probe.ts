import { clearTimeout, setTimeout } from '../async/index.ts';
import { hasCode } from '../protocol/index.ts';
import { prefetchHost } from '../zookeeper/index.ts';
import { BrokerConnection, type BrokerTarget } from './connection.ts';

/** Resolves if the broker with the ids in `target` listens at its address, even if it refuses the login. */
export async function probe(target: BrokerTarget, timeoutMs: number): Promise<void> {
  await prefetchHost(target.host);
  const connection = new BrokerConnection(target);
  const deadline = setTimeout(() => connection.close('it does not answer'), timeoutMs);
  try {
    await connection.greeting;
  } catch (error) {
    // A broker checks the ids before the login, so only the expected broker answers with this code.
    if (!hasCode(error, 'UNAUTHENTICATED')) throw error;
  } finally {
    clearTimeout(deadline);
    connection.close();
  }
}
