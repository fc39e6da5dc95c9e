import { hasCode, MetaqError, messageOf, type Outcome } from '@metaq/common/protocol';

/** Returns a copy of `reason` that carries one message's outcome and id. */
export function failureOf(reason: MetaqError, outcome: Outcome, messageId?: string): MetaqError {
  return new MetaqError(reason.code, reason.message, { outcome, messageId, cause: reason.cause });
}

/** Returns the error for a message that was never accepted. Any error but a MetaqError came from a getter in the message. */
export function refusalOf(error: unknown, messageId?: string): MetaqError {
  if (error instanceof MetaqError) return failureOf(error, 'not-written', messageId);
  const text = `The message cannot be read: ${messageOf(error)}`;
  return new MetaqError('INVALID_VALUE', text, { outcome: 'not-written', messageId, cause: error });
}

/** Whether a broker's non-retriable refusal may only mean that the producer's route for the topic is out of date. */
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
