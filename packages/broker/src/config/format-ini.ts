import { type ConfigObject, sectionsOfObject } from './objects.ts';

/** Returns the text of a server.ini with the object's settings. */
export function formatIni(object: ConfigObject): string {
  const sections = sectionsOfObject(object, 'The broker settings').map(({ kind, name, entries }) => {
    const heading = name === undefined ? `[${kind}]` : `[${kind}=${quoted(name)}]`;
    return [heading, ...entries.map(({ key, text }) => `${key}=${quoted(text)}`), ''].join('\n');
  });
  return sections.join('\n');
}

/** Quotes a value that would otherwise be read as a comment, or would lose quotes of its own. */
function quoted(text: string): string {
  if (!/^["'“”‘’]|\s[;#]/.test(text)) return text;
  return text.includes('"') ? `'${text}'` : `"${text}"`;
}
