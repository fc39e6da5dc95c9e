import type { FaultProxy } from '../support/proxy.ts';
import type { Random } from '../support/random.ts';
import type { World } from './world.ts';

export interface Fault {
  /** How often it is chosen, against the others. */
  weight: number;
  /** Chooses what to strike, and changes nothing yet. */
  aim(world: World, random: Random): Promise<Strike | undefined> | Strike | undefined;
}

export type Heal = () => unknown;

export interface Strike {
  /** For the log, as in "kill broker-0-1". */
  what: string;
  /** No other strike touches these until this one has healed. */
  takes: unknown[];
  /** Does the harm, and gives what undoes it a few seconds later. */
  begin(): Promise<Heal> | Heal;
}

export function freeze(pid: number | undefined): Heal {
  if (pid === undefined) return () => {};
  process.kill(pid, 'SIGSTOP');
  return () => process.kill(pid, 'SIGCONT');
}

/** The links go silent. What was sent meanwhile arrives late, or else is lost with its connection. */
export function cut(links: FaultProxy[], random: Random): Heal {
  const isLost = random.chance(0.5);
  for (const link of links) link.blackHole();
  return () => {
    for (const link of links) {
      if (isLost) link.cut();
      link.heal();
    }
  };
}
