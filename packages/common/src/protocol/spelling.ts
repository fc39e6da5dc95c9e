import { distance } from 'fastest-levenshtein';

/** The one of `known`, which must not be empty, that `written` was most likely meant to be. */
export function nearestSpelling<Name extends string>(written: string, known: readonly Name[]): Name {
  const distanceTo = (name: Name): number => distance(written.toLowerCase(), name.toLowerCase());
  return known.reduce((best, name) => (distanceTo(name) < distanceTo(best) ? name : best));
}
