import { MetaqError, type Outcome, quote } from '../protocol/index.ts';

const REFUSALS = {
  'bad-path': { code: -8, text: 'the path is not a legal one' },
  'no-node': { code: -101, text: 'the node or its parent does not exist' },
  'no-auth': {
    code: -102,
    text: 'this client lacks the right. Check zookeeperAuth, or zk.zkAuth on a broker',
  },
  'bad-version': { code: -103, text: 'the node has changed since it was read' },
  'node-exists': { code: -110, text: 'the node exists already' },
  'not-empty': { code: -111, text: 'the node has children' },
  quota: { code: -125, text: 'a quota is used up' },
} as const;

export type Refusal = keyof typeof REFUSALS | 'other';

/** Reports that ZooKeeper refused a request, and so changed nothing. */
export class RefusedError extends MetaqError {
  readonly reason: Refusal;
  readonly path: string;
  /** This is the index of the refused operation within its transaction. */
  readonly index: number;

  constructor(code: number, path: string, index = 0) {
    const [reason = 'other', known] = Object.entries(REFUSALS).find(([, row]) => row.code === code) ?? [];
    const why = known?.text ?? `its error code is ${code}`;
    super('ZOOKEEPER_REFUSED', `ZooKeeper refused a request for ${quote(path)}: ${why}.`, {
      outcome: 'not-written',
    });
    this.reason = reason as Refusal;
    this.path = path;
    this.index = index;
  }
}

export function refusalFor(reason: keyof typeof REFUSALS, path: string, index: number): RefusedError {
  return new RefusedError(REFUSALS[reason].code, path, index);
}

/** Tells whether ZooKeeper refused the request, for one of `reasons` if any are given. */
export function isRefused(error: unknown, ...reasons: Refusal[]): error is RefusedError {
  return error instanceof RefusedError && (reasons.length === 0 || reasons.includes(error.reason));
}

/** Returns a `catch` handler that rethrows every error but the refusals that `isRefused` matches. */
export function ignoreRefusal(...reasons: Refusal[]): (error: unknown) => void {
  return (error) => {
    if (!isRefused(error, ...reasons)) throw error;
  };
}

/** Tells whether the request was sent and its reply was lost. A write may then have been applied, or may still be. */
export function isOutcomeUnknown(error: unknown): boolean {
  return error instanceof MetaqError && error.outcome === 'unknown';
}

export function unavailable(message: string, outcome: Outcome): MetaqError {
  return new MetaqError('ZOOKEEPER_UNAVAILABLE', message, { outcome });
}

export function closed(): MetaqError {
  return new MetaqError('CLOSED', 'The connection to ZooKeeper was closed.', { outcome: 'not-written' });
}
