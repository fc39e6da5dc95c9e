import { hasCode } from '@metaq/common/protocol';
import { isOutcomeUnknown, isRefused, type Operation, type Session } from '@metaq/common/zookeeper';

/** With two nodes each and the longest names, this many stay below ZooKeeper's limit on a request. */
const PARTITIONS_PER_TRANSACTION = 200;

export function inTransactions<T>(partitions: readonly T[]): T[][] {
  return Array.from({ length: Math.ceil(partitions.length / PARTITIONS_PER_TRANSACTION) }, (_, index) =>
    partitions.slice(index * PARTITIONS_PER_TRANSACTION, (index + 1) * PARTITIONS_PER_TRANSACTION),
  );
}

export interface Conflict {
  /** A reply was lost, so what stood in the way may have been this same transaction's first attempt. */
  isInDoubt: boolean;
}

/**
 * Sends a transaction that can succeed only once, until ZooKeeper answers or the session ends. No attempt
 * can land after that answer. Resolves to nothing if it went through.
 */
export async function settle(
  session: Session,
  operations: readonly Operation[],
): Promise<Conflict | undefined> {
  let isInDoubt = false;
  try {
    await untilAnswered(session, () =>
      session.transact(operations).catch((error) => {
        isInDoubt ||= isOutcomeUnknown(error);
        throw error;
      }),
    );
    return undefined;
  } catch (error) {
    if (!isRefused(error, 'bad-version', 'no-node', 'node-exists')) throw error;
    return { isInDoubt };
  }
}

/** This does not spin: while there is no connection, a request waits for one before it fails. */
export async function untilAnswered<T>(session: Session, request: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (session.ended || !hasCode(error, 'ZOOKEEPER_UNAVAILABLE')) throw error;
    }
  }
}
