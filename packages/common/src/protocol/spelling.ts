import { distance } from 'fastest-levenshtein';

const MAX_TYPOS = 3;

/** Returns the known name of which `written` is most likely a misspelling, or `undefined` if none is close. */
export function likelySpelling<Name extends string>(
  written: string,
  known: readonly Name[],
): Name | undefined {
  const one = lettersOf(written);
  let best: { name: Name; typos: number } | undefined;
  for (const name of known) {
    const other = lettersOf(name);
    const typos = distance(one, other);
    if (isNear(one, other, typos) && typos < (best?.typos ?? Number.POSITIVE_INFINITY))
      best = { name, typos };
  }
  return best?.name;
}

/** Ignores case and separators, so that `max_message_size` is taken for `maxMessageSize`. */
function lettersOf(name: string): string {
  return name.toLowerCase().replace(/[\s._-]/g, '');
}

function isNear(one: string, other: string, typos: number): boolean {
  if (typos <= Math.min(MAX_TYPOS, Math.round(one.length / 3))) return true;
  const isSwap = typos === 2 && [...one].sort().join() === [...other].sort().join();
  const [short, long] = one.length < other.length ? [one, other] : [other, one];
  return isSwap || (long.includes(short) && 2 * short.length >= long.length);
}
