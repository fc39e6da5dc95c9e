import type { BrokerConfig } from './broker-config.ts';
import { bindHost, isLoopback } from './exposure.ts';
import { configError } from './sections.ts';

/** Refuses valid settings that a broker could not honour, or that would open it to the network unasked. */
export function checkStartable(config: BrokerConfig): void {
  const { system, zookeeper, tls, users, placeOf } = config;
  const [user] = users.keys();
  const unsupported: [given: boolean, place: string, feature: string, setting: string][] = [
    [tls !== undefined, placeOf('tls'), 'TLS', '[tls]'],
    [user !== undefined, placeOf('user', undefined, user), 'users', 'every [user=NAME]'],
    [zookeeper['zk.zkAuth'] !== undefined, placeOf('zookeeper', 'zk.zkAuth'), 'ZooKeeper ACLs', 'zk.zkAuth'],
  ];
  for (const [given, place, feature, setting] of unsupported) {
    if (given) throw configError(place, `this version does not support ${feature}. Remove ${setting}.`);
  }

  if (!zookeeper['zk.zkEnable']) checkAlone(config);

  const host = bindHost(config);
  if (!isLoopback(host) && !system.trustedNetwork) {
    throw configError(
      placeOf('system', 'bindAddress'),
      `bindAddress=${host} would let anyone who can reach this machine read and write every topic. ` +
        'Add trustedNetwork=true to [system] if that is safe, or remove bindAddress.',
    );
  }
}

function checkAlone({ system, placeOf }: BrokerConfig): void {
  const mostWhenAlone = [
    ['replicaId', 0],
    ['replicas', 1],
    ['minInSync', 1],
  ] as const;
  for (const [key, most] of mostWhenAlone) {
    if ((system[key] ?? most) <= most) continue;
    throw configError(
      placeOf('system', key),
      `${key}=${system[key]} asks for replicas, which need ZooKeeper. Remove it, or remove zk.zkEnable=false.`,
    );
  }
}
