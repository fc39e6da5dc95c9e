import type { ConfigObject, SectionObject } from '@metaq/broker/config';

/** Sections and keys of a server.ini. A null key goes back to its default, and a null topic is removed. */
export interface Settings extends Omit<ConfigObject, 'topics'> {
  topics?: Record<string, SectionObject | null>;
}

/** `base` with `changes` laid over it, key by key. */
export function withSettings(base: ConfigObject, changes: Settings = {}): ConfigObject {
  const topics = new Map(Object.entries(base.topics ?? {}));
  for (const [name, topic] of Object.entries(changes.topics ?? {})) {
    if (topic === null) topics.delete(name);
    else topics.set(name, { ...topics.get(name), ...topic });
  }
  return {
    ...base,
    ...changes,
    system: { ...base.system, ...changes.system },
    zookeeper: { ...base.zookeeper, ...changes.zookeeper },
    topics: Object.fromEntries(topics),
  };
}
