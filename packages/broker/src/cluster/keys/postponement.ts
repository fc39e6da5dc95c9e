import type { HostedTopic } from '../../topics/hosted-topic.ts';

/**
 * Lets work that has yet to reach a partition put off its seal, or the end of a drain. Each method gives the
 * reason to wait, as a sentence for the operator, and is asked again a few times a second until it has none.
 */
export interface Postponement {
  /** If no postponement has a reason, the seal is appended in the same turn of the event loop. */
  sealBlocker(topic: HostedTopic, index: number, generation: number): string | undefined;
  drainBlocker(topic: HostedTopic): string | undefined;
}
