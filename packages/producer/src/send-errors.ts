import { hasCode, MetaqError, messageOf, type Outcome } from '@metaq/common/protocol';

/** `reason`, as the error of one message. */
export function failureOf(reason: MetaqError, outcome: Outcome, messageId?: string): MetaqError {
  return new MetaqError(reason.code, reason.message, { outcome, messageId, cause: reason.cause });
}

/** The error of a message that was never taken in. One that is not ours came from a getter in the message. */
export function refusalOf(error: unknown, messageId?: string): MetaqError {
  if (error instanceof MetaqError) return failureOf(error, 'not-written', messageId);
  const text = `The message cannot be read: ${messageOf(error)}`;
  return new MetaqError('INVALID_VALUE', text, { outcome: 'not-written', messageId, cause: error });
}

/** Whether a refusal, though final for its broker, may only mean that the route was out of date. */
export function mayBeStaleRoute(refusal: MetaqError): boolean {
  return hasCode(refusal, 'UNKNOWN_TOPIC', 'UNKNOWN_PARTITION', 'PUBLISH_REFUSED');
}

export function aborted(signal: AbortSignal): MetaqError {
  return new MetaqError('ABORTED', 'The send was aborted by its signal.', { cause: signal.reason });
}

export function closed(): MetaqError {
  return new MetaqError('CLOSED', 'The producer is closed.');
}

export function overtaken(): MetaqError {
  return new MetaqError(
    'TIMEOUT',
    'An earlier message with the same key timed out, so this one was not sent.',
  );
}

/** A broker of version 0.1.0 cannot detect retries of transactional batches, and refuses their label as malformed. */
export function explainTransactionRefusal(refusal: MetaqError, brokerId: number): MetaqError {
  if (refusal.code !== 'MALFORMED_BATCH') return refusal;
  const text = `Broker ${brokerId} is too old for this producer's transactions. Upgrade brokers before clients.`;
  return new MetaqError('UNSUPPORTED_VERSION', text, { cause: refusal });
}
