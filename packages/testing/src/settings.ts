import type { ConfigObject, SectionObject } from '@metaq/broker/config';

/** Changes to a server.ini. A null key goes back to its default, and a null topic or user is removed. */
export interface Settings extends Omit<ConfigObject, 'topics' | 'users'> {
  users?: Record<string, SectionObject | null>;
  topics?: Record<string, SectionObject | null>;
}

/** Returns `base` with `changes` applied to it, key by key. */
export function withSettings(base: ConfigObject, changes: Settings = {}): ConfigObject {
  return {
    ...base,
    ...changes,
    system: { ...base.system, ...changes.system },
    zookeeper: { ...base.zookeeper, ...changes.zookeeper },
    tls: (base.tls ?? changes.tls) && { ...base.tls, ...changes.tls },
    topics: withSections(base.topics, changes.topics),
    users: withSections(base.users, changes.users),
  };
}

function withSections(
  base: ConfigObject['topics'] = {},
  changes: Settings['topics'] = {},
): Record<string, SectionObject> {
  const sections = new Map(Object.entries(base));
  for (const [name, section] of Object.entries(changes)) {
    if (section === null) sections.delete(name);
    else sections.set(name, { ...sections.get(name), ...section });
  }
  return Object.fromEntries(sections);
}
