import type { Tally } from './stalls.ts';
import type { World } from './world.ts';

/** Starts one round's clients, on a topic that is new and its own. */
export type Workload = (world: World, topic: string) => Promise<Work>;

export interface Work {
  /** A few words for the progress line. */
  progress(): string;
  /** The run fails if one of these stands still during the faults. */
  tally(): Tally;
  /** Called with every fault healed. It ends its clients, reads everything, and gives a line for each thing wrong. */
  judge(): Promise<Verdict>;
}

export interface Verdict {
  wrongs: string[];
  /** Written to a file if the run fails. */
  history: object;
  /** Called before the next round, and after any restore of ZooKeeper. */
  conclude?(): Promise<string[]>;
  /** Called when the run ends, to show that later faults took nothing away. It should hold on to little. */
  recheck?(): Promise<string[]>;
}
