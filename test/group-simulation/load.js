import { join } from 'node:path';
import { loadSimulator as load } from '../simulation/load.js';

/** Bundles the simulator with the state machine of a Kafka group. */
export function loadSimulator(transform) {
  return load(transform, join(import.meta.dirname, 'simulation.ts'));
}
