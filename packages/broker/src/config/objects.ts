import { quote } from '@metaq/common/protocol';
import { homeOf, NAMED_KINDS, SECTION_KINDS, spellingOf } from './keys.ts';
import { configError, type Entry, type Section } from './sections.ts';

/** Anything that reads as it would in the file. Null and undefined are a blank value. */
export type SettingValue = string | number | boolean | readonly string[] | null | undefined;

export type SectionObject = Record<string, SettingValue>;

/** A server.ini as an object, in the shape that `metaq config check --json` prints. */
export interface ConfigObject {
  system?: SectionObject;
  zookeeper?: SectionObject;
  topics?: Record<string, SectionObject>;
  tls?: SectionObject;
  users?: Record<string, SectionObject>;
  ignored?: readonly string[];
}

/** Settings that replace the file's, by `key`, `section.key` or `topic.NAME.key`. */
export type Overrides = Record<string, SettingValue>;

export function sectionsOfObject(object: ConfigObject, source: string): Section[] {
  return fieldsOf(object, source).flatMap(([field, value]) => {
    if (field === 'ignored' || value === undefined) return [];
    const place = `${source}, ${quote(field)}`;
    const kind = NAMED_KINDS.find((named) => field === `${named}s`);
    if (kind === undefined) return [{ kind: field, place, entries: entriesOf(value, place) }];
    return fieldsOf(value, place).map(([name, settings]) => {
      const place = `${source}, ${kind} ${quote(name)}`;
      return { kind, name, place, entries: entriesOf(settings, place) };
    });
  });
}

export function sectionsOfOverrides(overrides: Overrides): Section[] {
  return fieldsOf(overrides, 'The overrides').map(([path, value]) => {
    const place = `The override ${quote(path)}`;
    const { key, ...section } = addressOf(path);
    return { ...section, place, entries: [entryOf(key, value, place)] };
  });
}

function addressOf(path: string): Pick<Section, 'kind' | 'name'> & { key: string } {
  const [first = '', ...rest] = path.split('.');
  const kind = spellingOf(first, SECTION_KINDS);
  if (kind === undefined)
    return { kind: homeOf(path) ?? (/^zk/i.test(path) ? 'zookeeper' : 'system'), key: path };
  if (!NAMED_KINDS.includes(kind)) return { kind, key: rest.join('.') };
  // A name may hold dots, and these sections' keys hold none.
  return { kind, name: rest.slice(0, -1).join('.'), key: rest.at(-1) ?? '' };
}

function fieldsOf(object: unknown, place: string): [string, unknown][] {
  if (Object.prototype.toString.call(object) !== '[object Object]') {
    throw configError(place, 'expected a plain object.');
  }
  return Object.entries(object as object);
}

function entriesOf(settings: unknown, place: string): Entry[] {
  return fieldsOf(settings, place).map(([key, value]) => entryOf(key, value, place));
}

function entryOf(key: string, value: unknown, place: string): Entry {
  const items = [value ?? ''].flat();
  if (!items.every((item) => ['string', 'number', 'boolean'].includes(typeof item))) {
    throw configError(place, `${quote(key)} must be a string, a number or a boolean.`);
  }
  return { key, text: items.join(',').trim(), place };
}
