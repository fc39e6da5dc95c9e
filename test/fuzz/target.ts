import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { MetaqError } from '@metaq/common/protocol';
import type { Random } from '../support/random.ts';

export interface Round {
  random: Random;
  /** The address of a ZooKeeper, with a root that is new. */
  zookeeper: string;
  /** Notes what became of one input. A round that stops doing so has hung. */
  count(outcome: string): void;
  /** Runs when the round is over, the last first. */
  defer(cleanUp: () => unknown): void;
}

/** Tries a few hundred inputs, and throws if one of them shows a fault. */
export type Target = (round: Round) => Promise<void>;

/** The code of a proper refusal. Anything else is a fault. */
export function codeOf(error: unknown) {
  if (!(error instanceof MetaqError)) throw error;
  assert.match(error.code, /^(?!INTERNAL$)\w+$/, `An error has no proper code: ${error.message}`);
  return error.code;
}

export async function outcomeOf(work: () => unknown) {
  try {
    await work();
    return 'accepted';
  } catch (error) {
    return codeOf(error);
  }
}

/** It has no deadline, since the watchdog ends a round that has hung. */
export async function eventually(holds: () => unknown) {
  while (!(await holds())) await sleep(2);
}
