import { type ConfigObject, sectionsOfObject } from './objects.ts';

/** The server.ini that says what the object says. */
export function formatIni(object: ConfigObject): string {
  const sections = sectionsOfObject(object, 'The broker settings').map(({ kind, name, entries }) => {
    const heading = name === undefined ? `[${kind}]` : `[${kind}=${quoted(name)}]`;
    return [heading, ...entries.map(({ key, text }) => `${key}=${quoted(text)}`), ''].join('\n');
  });
  return sections.join('\n');
}

/** Quotes what would otherwise be read as a comment, or lose quotes of its own. */
function quoted(text: string): string {
  if (!/^["'“”‘’]|\s[;#]/.test(text)) return text;
  return text.includes('"') ? `'${text}'` : `"${text}"`;
}
