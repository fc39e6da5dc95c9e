import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHECKOUT } from './command.ts';

const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;

/** A Markdown page, taken apart. `path` is from the checkout's root. */
export function readPage(path: string) {
  const text = readFileSync(join(CHECKOUT, path), 'utf8');
  const prose = text.replace(FENCED, '');
  const all = (pattern, within = prose) => Array.from(within.matchAll(pattern), (match) => match[1]);
  return {
    path,
    samples: Array.from(text.matchAll(FENCED), ({ 1: language, 2: code, index }) => {
      return { language, code, place: `${path}:${text.slice(0, index).split('\n').length}` };
    }),
    spans: all(/`([^`]+)`/g).map((span) => span.replace(/\s+/g, ' ')),
    links: all(/\]\(([^)\s]+)\)/g, prose.replace(/`[^`]+`/g, '')),
    anchors: all(/^#+ (.*)/gm).map((heading) =>
      heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    ),
  };
}

export const PAGES = ['.', 'docs', 'examples'].flatMap((folder) =>
  readdirSync(join(CHECKOUT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => readPage(join(folder, name))),
);

export function samplesIn(...languages: string[]) {
  return PAGES.flatMap(({ samples }) => samples).filter(({ language }) => languages.includes(language));
}
