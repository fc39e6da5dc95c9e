/** What a failing handler does with a message follows from the message, so that the judge knows it too. */
import type { Probe } from '../support/history.ts';

/** Above what the deaths of one round can add to a sound message's own failure. */
export const ATTEMPTS = 6;

export function isPoison({ id }: Probe) {
  return numberOf(id) % 97 === 5;
}

export function failsAt(probe: Probe, attempt: number) {
  return isPoison(probe) || (attempt === 1 && numberOf(probe.id) % 13 === 7);
}

/** The marks at the ends of partitions never fail, since nothing waits for their dead letters. */
function numberOf(id: string) {
  return id.startsWith('end:') ? 0 : Number(id.slice(id.lastIndexOf(':') + 1));
}
