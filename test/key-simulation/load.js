import { join } from 'node:path';
import { loadSimulator as load } from '../simulation/load.js';

/** Bundles the simulator with the rules of key order, over so few slots that messages often share one. */
export function loadSimulator(transform = () => undefined) {
  const withFewSlots = (source, path) =>
    (transform(source, path) ?? source).replace('SLOT_COUNT = 16_384', 'SLOT_COUNT = 13');
  return load(withFewSlots, join(import.meta.dirname, 'simulation.ts'));
}
