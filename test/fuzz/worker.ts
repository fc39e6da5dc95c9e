/** Runs the rounds, on a thread that can be ended when it loops for ever or runs out of memory. */
import { randomUUID } from 'node:crypto';
import { parentPort, workerData } from 'node:worker_threads';
import { Random } from '../support/random.ts';
import { TARGETS } from './targets/index.ts';

const { firstSeed, minutes, only, zookeeper } = workerData;
const names = only ?? Object.keys(TARGETS);
const unknown = names.find((name) => !Object.hasOwn(TARGETS, name));
if (unknown) throw new Error(`There is no target ${unknown}. There are ${Object.keys(TARGETS).join(', ')}.`);

const deadlineMs = performance.now() + minutes * 60_000;
let seed = firstSeed;
do {
  for (const target of names) {
    parentPort.postMessage({ target, seed });
    const cleanUps = [];
    await TARGETS[target]({
      random: new Random(seed),
      zookeeper: `${zookeeper}/fuzz-${randomUUID()}`,
      count: (outcome) => parentPort.postMessage({ outcome }),
      defer: (cleanUp) => cleanUps.unshift(cleanUp),
    });
    for (const cleanUp of cleanUps) await cleanUp();
  }
  seed++;
} while (performance.now() < deadlineMs);
parentPort.postMessage({ isDone: true });
