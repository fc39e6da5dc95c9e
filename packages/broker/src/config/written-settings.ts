import { checkName, likelySpelling, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import {
  FILTER_PREFIX,
  headingOf,
  homeOf,
  IGNORED_KEYS,
  KEYS,
  NAMED_KINDS,
  SECTION_KINDS,
  type SectionKind,
  spellingOf,
} from './keys.ts';
import { configError, type Entry, type Section } from './sections.ts';
import type { Reader } from './values.ts';

type Values<Readers> = { [Key in keyof Readers]?: Readers[Key] extends Reader<infer T> ? T : never };

interface WrittenSection {
  place: string;
  /** By the key's proper spelling. */
  entries: Map<string, Entry>;
}

/** What the user wrote, under known sections and keys, before any default. */
export class WrittenSettings {
  readonly ignored = new Set<string>();
  /** By kind and then by name. A section that takes no name is under ''. */
  readonly #sections = new Map<SectionKind, Map<string, WrittenSection>>();

  /** Adds the sections of one source. Its settings replace those of earlier sources. */
  add(sections: readonly Section[]): void {
    const added = new Set<Entry>();
    for (const section of sections) {
      const kind = kindOf(section);
      const named = this.#sections.get(kind) ?? new Map<string, WrittenSection>();
      const written = named.get(section.name ?? '') ?? { place: section.place, entries: new Map() };
      this.#sections.set(kind, named.set(section.name ?? '', written));

      for (const entry of section.entries) {
        const key = keyOf(kind, entry);
        const earlier = written.entries.get(key);
        if (earlier && added.has(earlier)) {
          throw configError(entry.place, `${quote(key)} is given twice. The first is at ${earlier.place}.`);
        }
        if (IGNORED_KEYS.includes(key)) this.ignored.add(key);
        written.entries.set(key, entry);
        added.add(entry);
      }
    }
  }

  names(kind: SectionKind): string[] {
    return [...(this.#sections.get(kind)?.keys() ?? [])];
  }

  /** The values of a section. Keys that are absent or blank are left out. */
  values<Kind extends SectionKind>(kind: Kind, name = ''): Values<(typeof KEYS)[Kind]> {
    const readers: Record<string, Reader<unknown>> = KEYS[kind];
    const values: Record<string, unknown> = {};
    for (const [key, { text, place }] of this.#filled(kind, name)) {
      const read = readers[key];
      if (read) values[key] = at(place, () => read(text), `${key} `);
    }
    return values as Values<(typeof KEYS)[Kind]>;
  }

  /** A topic's Java filter classes, by group. */
  filters(topic: string): Map<string, string> {
    const filters = this.#filled('topic', topic).filter(([key]) => key.startsWith(FILTER_PREFIX));
    return new Map(filters.map(([key, { text }]) => [key.slice(FILTER_PREFIX.length), text]));
  }

  /** Where the key was written, or else where its section was. */
  placeOf(kind: SectionKind, key = '', name = ''): string | undefined {
    const section = this.#sections.get(kind)?.get(name);
    return (section?.entries.get(key) ?? section)?.place;
  }

  #filled(kind: SectionKind, name: string): [string, Entry][] {
    const entries = this.#sections.get(kind)?.get(name)?.entries ?? [];
    return [...entries].filter(([, { text }]) => text !== '');
  }
}

function kindOf({ kind: written, name, place }: Section): SectionKind {
  const kind = spellingOf(written, SECTION_KINDS);
  if (kind === undefined) {
    const likely = likelySpelling(written.split(/[\s:.]/)[0] ?? '', SECTION_KINDS);
    const hint = likely
      ? `Did you mean ${headingOf(likely)}?`
      : `There are ${SECTION_KINDS.map(headingOf).join(', ')}.`;
    throw configError(place, `there is no section ${quote(written)}. ${hint}`);
  }
  if (NAMED_KINDS.includes(kind) !== (name !== undefined)) {
    throw configError(place, `this section is written ${headingOf(kind)}.`);
  }
  if (name !== undefined) at(place, () => checkName(kind, name));
  if (kind === 'user' && name?.includes(':'))
    throw configError(place, 'a user with ":" in its name could not log in over HTTP. Choose another.');
  return kind;
}

function keyOf(kind: SectionKind, { key: written, text, place }: Entry): string {
  const known = [...Object.keys(KEYS[kind]), ...IGNORED_KEYS];
  const key = spellingOf(written, known);
  if (key !== undefined) return key;
  if (kind === 'topic' && written.toLowerCase().startsWith(FILTER_PREFIX)) {
    const group = written.slice(FILTER_PREFIX.length);
    at(place, () => checkName('group', group));
    return FILTER_PREFIX + group;
  }
  const home = homeOf(written);
  const likely = likelySpelling(written, known);
  const otherwise = likely ? `Did you mean ${likely}?` : 'docs/configuration.md lists the keys.';
  const hint = home ? `It belongs in ${headingOf(home)}.` : otherwise;
  // A line with a secret, if it lacks its own "=", is cut at one in the secret, such as base64's padding.
  const mayBeSecret = !home && (/[^\w.-]/.test(written) || /^=?$/.test(text));
  const named = mayBeSecret ? 'such key' : `key ${quote(written)}`;
  throw configError(place, `${headingOf(kind)} has no ${named}. ${hint}`);
}

/** Gives a refusal by `read` the place that it is about. */
function at<T>(place: string, read: () => T, subject = ''): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof MetaqError ? configError(place, subject + messageOf(error)) : error;
  }
}
