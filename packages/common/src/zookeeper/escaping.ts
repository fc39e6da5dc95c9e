/** Matches what ZooKeeper refuses in a node's name. It sees UTF-16, so it refuses every character past U+FFFF. */
const FORBIDDEN = /^\.\.?$|[/\p{Cc}\u{d800}-\u{f8ff}\u{fff0}-\u{10ffff}]/gu;

export function isLegalSegment(segment: string): boolean {
  return segment.search(FORBIDDEN) < 0;
}

/** Percent-encodes what ZooKeeper would refuse, and the percent sign itself. */
export function escapeName(name: string): string {
  return name
    .replaceAll('%', '%25')
    .replace(FORBIDDEN, (text) => encodeURIComponent(text).replaceAll('.', '%2E'));
}

/** A segment that {@link escapeName} cannot have made, such as an operator's `50%`, is left as it is. */
export function unescapeName(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}
