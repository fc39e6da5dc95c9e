import { CoalescedTask, type Deferred, deferred } from '@metaq/common/async';
import { KIB } from '@metaq/common/protocol';
import type { DetachedMessage } from '../messages/detached-message.ts';
import type { DeliveryTask } from '../partition/delivery-task.ts';
import type { FailureInfo } from './dead-letter.ts';
import type { DeadLetterLocation, DeadLetterWriter } from './dead-letter-writer.ts';

interface WaitingLetter {
  task: DeliveryTask;
  message: DetachedMessage;
  failure: FailureInfo;
  isRetry: boolean;
  result: Deferred<DeadLetterLocation>;
}

/** With their added headers, the dead letters of this many bytes of messages still fit in one batch of the producer. */
const MAX_SHARED_BYTES = 16 * KIB;

/**
 * Groups one partition's dead letters into transactions. A partition's progress takes one commit at a time, so the
 * dead letters that become due during one round of transactions share those of the next.
 */
export class DeadLetterBatcher {
  readonly #writer: DeadLetterWriter;
  readonly #topic: string;
  readonly #waiting: WaitingLetter[] = [];
  readonly #round = new CoalescedTask(() => this.#writeWaiting());

  constructor(writer: DeadLetterWriter, topic: string) {
    this.#writer = writer;
    this.#topic = topic;
  }

  /** Writes the dead letter of the task's next call. A retry is written alone, so that it cannot fail others. */
  write(task: DeliveryTask, failure: FailureInfo, isRetry: boolean): Promise<DeadLetterLocation> {
    const result = deferred<DeadLetterLocation>();
    this.#waiting.push({ task, message: task.call.messages[0] as DetachedMessage, failure, isRetry, result });
    void this.#round.run();
    return result.promise;
  }

  async #writeWaiting(): Promise<void> {
    const mayShare = this.#waiting.length > 1 && (await this.#writer.canLocateSeveral(this.#topic));
    const groups: WaitingLetter[][] = [];
    for (const letter of this.#waiting.splice(0)) {
      const group = mayShare ? groups.findLast((others) => fitsWith(letter, others)) : undefined;
      if (group) group.push(letter);
      else groups.push([letter]);
    }
    await Promise.all(groups.map((group) => this.#writeGroup(group)));
  }

  async #writeGroup(group: WaitingLetter[]): Promise<void> {
    const { reader } = (group[0] as WaitingLetter).task;
    const offsets = reader.transactions.forDeadLetters(group.map(({ task }) => task.callRange));
    const letters = group.map(({ message, failure }) => ({ message: message.open(), failure }));
    try {
      const locations = await this.#writer.write(this.#topic, letters, offsets);
      for (const [index, { result }] of group.entries())
        result.resolve(locations[index] as DeadLetterLocation);
    } catch (error) {
      for (const { result } of group) result.reject(error);
    }
  }
}

/** The producer puts messages with and without keys in different batches, and only one batch can be located. */
function fitsWith(letter: WaitingLetter, group: WaitingLetter[]): boolean {
  const first = group[0] as WaitingLetter;
  if (letter.isRetry || first.isRetry || letter.task.reader !== first.task.reader) return false;
  const bytes = group.reduce((sum, { message }) => sum + message.bytes, letter.message.bytes);
  return (
    bytes <= MAX_SHARED_BYTES && (letter.message.key === undefined) === (first.message.key === undefined)
  );
}
