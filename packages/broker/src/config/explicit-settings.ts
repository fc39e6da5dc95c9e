import { checkName, likelySpelling, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import {
  FILTER_PREFIX,
  headingOf,
  hintForKafkaKey,
  IGNORED_KEYS,
  KEYS,
  NAMED_KINDS,
  SECTION_KINDS,
  type SectionKind,
  sectionKindOf,
  spellingOf,
} from './keys.ts';
import { configError, type Section, type WrittenSetting } from './sections.ts';
import type { ValueParser } from './values.ts';

type Values<Parsers> = { [Key in keyof Parsers]?: Parsers[Key] extends ValueParser<infer T> ? T : never };

interface WrittenSection {
  location: string;
  /** The keys are in their proper spelling, whatever letter case the user wrote. */
  entries: Map<string, WrittenSetting>;
}

/** Collects the settings that the user wrote, and refuses unknown sections and keys. It applies no defaults. */
export class ExplicitSettings {
  readonly ignored = new Set<string>();
  /** Sections are kept by kind and then by name. A section that takes no name is under ''. */
  readonly #sections = new Map<SectionKind, Map<string, WrittenSection>>();

  /** Adds the sections of one source. Its settings replace those of earlier sources. */
  add(sections: readonly Section[]): void {
    const added = new Set<WrittenSetting>();
    for (const section of sections) {
      const kind = kindOf(section);
      const named = this.#sections.get(kind) ?? new Map<string, WrittenSection>();
      const written = named.get(section.name ?? '') ?? { location: section.location, entries: new Map() };
      this.#sections.set(kind, named.set(section.name ?? '', written));

      for (const entry of section.entries) {
        const key = keyOf(kind, entry);
        const earlier = written.entries.get(key);
        if (earlier && added.has(earlier)) {
          throw configError(
            entry.location,
            `${quote(key)} is given twice. The first is at ${earlier.location}.`,
          );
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

  /** Returns the parsed values of a section. Keys that are absent or blank are left out. */
  values<Kind extends SectionKind>(kind: Kind, name = ''): Values<(typeof KEYS)[Kind]> {
    const parsers: Record<string, ValueParser<unknown>> = KEYS[kind];
    const values: Record<string, unknown> = {};
    for (const [key, { text, location }] of this.#filled(kind, name)) {
      const read = parsers[key];
      if (read) values[key] = at(location, () => read(text), `${key} `);
    }
    return values as Values<(typeof KEYS)[Kind]>;
  }

  /** Returns the Java filter class that a topic names for each group. */
  filters(topic: string): Map<string, string> {
    const filters = this.#filled('topic', topic).filter(([key]) => key.startsWith(FILTER_PREFIX));
    return new Map(filters.map(([key, { text }]) => [key.slice(FILTER_PREFIX.length), text]));
  }

  /** Returns where the key was written, or else where its section was. */
  locationOf(kind: SectionKind, key = '', name = ''): string | undefined {
    const section = this.#sections.get(kind)?.get(name);
    return (section?.entries.get(key) ?? section)?.location;
  }

  #filled(kind: SectionKind, name: string): [string, WrittenSetting][] {
    const entries = this.#sections.get(kind)?.get(name)?.entries ?? [];
    return [...entries].filter(([, { text }]) => text !== '');
  }
}

function kindOf({ kind: written, name, location }: Section): SectionKind {
  const kind = spellingOf(written, SECTION_KINDS);
  if (kind === undefined) {
    const likely = likelySpelling(written.split(/[\s:.]/)[0] ?? '', SECTION_KINDS);
    const hint = likely
      ? `Did you mean ${headingOf(likely)}?`
      : `There are ${SECTION_KINDS.map(headingOf).join(', ')}.`;
    throw configError(location, `there is no section ${quote(written)}. ${hint}`);
  }
  if (NAMED_KINDS.includes(kind) !== (name !== undefined)) {
    throw configError(location, `this section is written ${headingOf(kind)}.`);
  }
  if (name !== undefined) at(location, () => checkName(kind, name));
  if (kind === 'user' && name?.includes(':'))
    throw configError(location, 'a user with ":" in its name could not log in over HTTP. Choose another.');
  return kind;
}

function keyOf(kind: SectionKind, { key: written, text, location }: WrittenSetting): string {
  const known = [...Object.keys(KEYS[kind]), ...IGNORED_KEYS];
  const key = spellingOf(written, known);
  if (key !== undefined) return key;
  if (kind === 'topic' && written.toLowerCase().startsWith(FILTER_PREFIX)) {
    const group = written.slice(FILTER_PREFIX.length);
    at(location, () => checkName('group', group));
    return FILTER_PREFIX + group;
  }
  const home = sectionKindOf(written);
  const likely = likelySpelling(written, known);
  const otherwise = likely ? `Did you mean ${likely}?` : 'docs/configuration.md lists the keys.';
  const hint = home ? `It belongs in ${headingOf(home)}.` : (hintForKafkaKey(written) ?? otherwise);
  // If a line with a secret lacks its own "=", it is split at one inside the secret, so the key must not be printed.
  const mayBeSecret = !home && (/[^\w.-]/.test(written) || /^=?$/.test(text));
  const named = mayBeSecret ? 'such key' : `key ${quote(written)}`;
  throw configError(location, `${headingOf(kind)} has no ${named}. ${hint}`);
}

/** Runs `read`, and adds the setting's location to any error that it throws. */
function at<T>(location: string, read: () => T, subject = ''): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof MetaqError ? configError(location, subject + messageOf(error)) : error;
  }
}
