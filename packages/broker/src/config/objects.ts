import { quote } from '@metaq/common/protocol';
import { NAMED_KINDS, SECTION_KINDS, sectionKindOf, spellingOf } from './keys.ts';
import { configError, type Section, type WrittenSetting } from './sections.ts';

/** A value is read as its text would be in the file. Null and undefined count as a blank value. */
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

/** These settings replace the file's. Each is named as `key`, `section.key` or `topic.NAME.key`. */
export type Overrides = Record<string, SettingValue>;

export function sectionsOfObject(object: ConfigObject, source: string): Section[] {
  return fieldsOf(object, source).flatMap(([field, value]) => {
    if (field === 'ignored' || value === undefined) return [];
    const location = `${source}, ${quote(field)}`;
    const kind = NAMED_KINDS.find((named) => field === `${named}s`);
    if (kind === undefined) return [{ kind: field, location, entries: entriesOf(value, location) }];
    return fieldsOf(value, location).map(([name, settings]) => {
      const location = `${source}, ${kind} ${quote(name)}`;
      return { kind, name, location, entries: entriesOf(settings, location) };
    });
  });
}

export function sectionsOfOverrides(overrides: Overrides): Section[] {
  return fieldsOf(overrides, 'The overrides').map(([path, value]) => {
    const location = `The override ${quote(path)}`;
    const { key, ...section } = addressOf(path);
    return { ...section, location, entries: [entryOf(key, value, location)] };
  });
}

function addressOf(path: string): Pick<Section, 'kind' | 'name'> & { key: string } {
  const [first = '', ...rest] = path.split('.');
  const kind = spellingOf(first, SECTION_KINDS);
  if (kind === undefined)
    return { kind: sectionKindOf(path) ?? (/^zk/i.test(path) ? 'zookeeper' : 'system'), key: path };
  if (!NAMED_KINDS.includes(kind)) return { kind, key: rest.join('.') };
  // A topic's or user's name may hold dots and its keys hold none, so the key is what follows the last dot.
  return { kind, name: rest.slice(0, -1).join('.'), key: rest.at(-1) ?? '' };
}

function fieldsOf(object: unknown, location: string): [string, unknown][] {
  if (Object.prototype.toString.call(object) !== '[object Object]') {
    throw configError(location, 'expected a plain object.');
  }
  return Object.entries(object as object);
}

function entriesOf(settings: unknown, location: string): WrittenSetting[] {
  return fieldsOf(settings, location).map(([key, value]) => entryOf(key, value, location));
}

function entryOf(key: string, value: unknown, location: string): WrittenSetting {
  const items = [value ?? ''].flat();
  if (!items.every((item) => ['string', 'number', 'boolean'].includes(typeof item))) {
    throw configError(location, `${quote(key)} must be a string, a number or a boolean.`);
  }
  return { key, text: items.join(',').trim(), location };
}
