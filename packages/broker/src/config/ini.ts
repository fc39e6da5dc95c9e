import { configError, type Section } from './sections.ts';

const COMMENT = /^[;#]/;
const HEADING = /^\[([^=]*?)(?:=(.*?))?\]\s*(?:[;#].*)?$/s;
const QUOTED = /^(["'])(.*?)\1\s*(?:[;#].*)?$/s;
// A trailing comment must follow white space, because `#` also occurs inside cron lines and paths.
const TRAILING_COMMENT = /\s[;#].*/s;
const MAX_LINE_LENGTH = 4096;

/** Splits a server.ini into sections, keeping the line of each setting and any that is repeated. */
export function readIni(text: string, file: string): Section[] {
  const sections: Section[] = [];
  for (const [index, untrimmed] of text.split(/\r\n?|\n/).entries()) {
    const line = untrimmed.trim();
    if (line === '' || COMMENT.test(line)) continue;
    const location = `${file}, line ${index + 1}`;
    if (line.length > MAX_LINE_LENGTH) {
      throw configError(
        location,
        `the line has ${line.length} characters, and the limit is ${MAX_LINE_LENGTH}.`,
      );
    }

    const heading = HEADING.exec(line);
    if (heading) {
      const [, kind = '', name] = heading;
      checkDecoded(`${kind}${name}`, location);
      sections.push({ kind: kind.trim(), name: name && unquote(name.trim()), location, entries: [] });
      continue;
    }

    const bare = line.replace(TRAILING_COMMENT, '');
    checkDecoded(bare, location);
    if (line.startsWith('['))
      throw configError(location, 'a heading must be alone on its line and end with "]".');
    const separator = bare.indexOf(bare.includes('=') ? '=' : ':');
    if (separator < 1) {
      throw configError(
        location,
        'expected key=value, a [section] or a comment that starts with ";" or "#".',
      );
    }
    const section = sections.at(-1);
    if (!section) throw configError(location, 'a setting must come after a heading, such as [system].');
    const key = line.slice(0, separator).trim();
    section.entries.push({ key, text: readValue(line.slice(separator + 1), location), location });
  }
  return sections;
}

function readValue(written: string, location: string): string {
  const quoted = QUOTED.exec(written.trim())?.[2];
  const value = quoted ?? written.replace(TRAILING_COMMENT, '').trim();
  checkDecoded(value, location);
  if (quoted === undefined && /^["'“”‘’]/.test(value)) {
    throw configError(location, 'the value opens a quote. Put it between two plain quotes, or use none.');
  }
  return value;
}

function unquote(name: string): string {
  return /^(["'])(.*)\1$/.exec(name)?.[2] ?? name;
}

/** Refuses a name or value that is not UTF-8, since decoding would change it. Comments may be in any encoding. */
function checkDecoded(text: string, location: string): void {
  if (text.includes('\uFFFD') || text.includes('\0')) {
    throw configError(location, 'this line is not UTF-8 text. Save the file as UTF-8.');
  }
}
