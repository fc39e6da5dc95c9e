import { distance } from 'fastest-levenshtein';

/** The one of `known`, which must not be empty, that `written` was most likely meant to be. */
export function nearestSpelling<Name extends string>(written: string, known: readonly Name[]): Name {
  const distanceTo = (name: Name): number => distance(written.toLowerCase(), name.toLowerCase());
  return known.reduce((best, name) => (distanceTo(name) < distanceTo(best) ? name : best));
}

/** Like `nearestSpelling`, but nothing if even that one is another word. */
export function likelySpelling(written: string, known: readonly string[]): string | undefined {
  if (known.length === 0) return undefined;
  const nearest = nearestSpelling(written, known);
  const [one, other] = [written.toLowerCase(), nearest.toLowerCase()];
  const isClose =
    distance(one, other) <= Math.ceil(one.length / 3) || one.includes(other) || other.includes(one);
  return isClose ? nearest : undefined;
}
