import { type BrokerConfig, DEFAULT_PORTS, type InheritedSettings } from './broker-config.ts';
import { bindHost } from './exposure.ts';
import { FILTER_PREFIX } from './keys.ts';
import type { ConfigObject, SectionObject, SettingValue } from './objects.ts';
import { deletePolicyText } from './values.ts';

const SECRET_KEYS = ['zk.zkAuth', 'zk.zkClientAuth', 'zk.zkFormerAuth', 'passwordHash'];

/** Returns the settings in effect, in the shape that `loadConfig` reads. Unset values are null, and secrets are hidden. */
export function describeConfig(config: BrokerConfig): ConfigObject {
  const { system, zookeeper, topics, tls, users, ignored } = config;
  const serverPort = system.serverPort ?? DEFAULT_PORTS.serverPort;
  const dashboardHttpPort = system.dashboardHttpPort ?? DEFAULT_PORTS.dashboardHttpPort;
  return {
    system: inherited({ ...system, serverPort, dashboardHttpPort, bindAddress: bindHost(config) }),
    zookeeper: shown(zookeeper),
    topics: byName(topics, ({ refusedGroups, ...topic }) => ({
      ...inherited(topic),
      ...Object.fromEntries([...refusedGroups].map(([group, filter]) => [FILTER_PREFIX + group, filter])),
    })),
    ...(tls && { tls: shown(tls) }),
    ...(users.size > 0 && { users: byName(users, shown) }),
    ignored,
  };
}

function byName<T>(
  named: ReadonlyMap<string, T>,
  describe: (settings: T) => SectionObject,
): Record<string, SectionObject> {
  return Object.fromEntries([...named].map(([name, settings]) => [name, describe(settings)]));
}

function inherited<T extends InheritedSettings>(settings: T): SectionObject {
  return shown({ ...settings, deletePolicy: deletePolicyText(settings.deletePolicy) });
}

function shown(settings: object): SectionObject {
  const entries: [string, SettingValue][] = Object.entries(settings);
  return Object.fromEntries(
    entries.map(([key, value]) => [key, value && SECRET_KEYS.includes(key) ? '(hidden)' : (value ?? null)]),
  );
}
