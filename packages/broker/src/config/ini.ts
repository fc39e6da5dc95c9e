import { configError, type Section } from './sections.ts';

const COMMENT = /^[;#]/;
const HEADING = /^\[([^=]*?)(?:=(.*?))?\]\s*(?:[;#].*)?$/s;
const QUOTED = /^(["'])(.*?)\1\s*(?:[;#].*)?$/s;
// Only after white space, because `#` also occurs inside cron lines and paths.
const TRAILING_COMMENT = /\s[;#].*/s;
const MAX_LINE_LENGTH = 4096;

/** Splits a server.ini into sections, keeping the line of each setting and any that is repeated. */
export function readIni(text: string, file: string): Section[] {
  const sections: Section[] = [];
  for (const [index, untrimmed] of text.split(/\r\n?|\n/).entries()) {
    const line = untrimmed.trim();
    if (line === '' || COMMENT.test(line)) continue;
    const place = `${file}, line ${index + 1}`;
    if (line.length > MAX_LINE_LENGTH) {
      throw configError(
        place,
        `the line has ${line.length} characters, and the limit is ${MAX_LINE_LENGTH}.`,
      );
    }

    const heading = HEADING.exec(line);
    if (heading) {
      const [, kind = '', name] = heading;
      checkDecoded(`${kind}${name}`, place);
      sections.push({ kind: kind.trim(), name: name && unquote(name.trim()), place, entries: [] });
      continue;
    }

    const bare = line.replace(TRAILING_COMMENT, '');
    checkDecoded(bare, place);
    if (line.startsWith('['))
      throw configError(place, 'a heading must be alone on its line and end with "]".');
    const separator = bare.indexOf(bare.includes('=') ? '=' : ':');
    if (separator < 1) {
      throw configError(place, 'expected key=value, a [section] or a comment that starts with ";" or "#".');
    }
    const section = sections.at(-1);
    if (!section) throw configError(place, 'a setting must come after a heading, such as [system].');
    const key = line.slice(0, separator).trim();
    section.entries.push({ key, text: readValue(line.slice(separator + 1), place), place });
  }
  return sections;
}

function readValue(written: string, place: string): string {
  const quoted = QUOTED.exec(written.trim())?.[2];
  const value = quoted ?? written.replace(TRAILING_COMMENT, '').trim();
  checkDecoded(value, place);
  if (quoted === undefined && /^["'“”‘’]/.test(value)) {
    throw configError(place, 'the value opens a quote. Put it between two plain quotes, or use none.');
  }
  return value;
}

function unquote(name: string): string {
  return /^(["'])(.*)\1$/.exec(name)?.[2] ?? name;
}

/** Comments may be in any encoding. A name that lost its letters would be another name. */
function checkDecoded(text: string, place: string): void {
  if (text.includes('\uFFFD') || text.includes('\0')) {
    throw configError(place, 'this line is not UTF-8 text. Save the file as UTF-8.');
  }
}
