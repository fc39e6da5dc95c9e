import type { BrokerConfig } from './broker-config.ts';
import { bindHost, isLoopback, lackingSecurity } from './exposure.ts';
import { configError } from './sections.ts';

/** Refuses valid settings that a broker could not honour, or that would open it to the network unasked. */
export function checkStartable(config: BrokerConfig): void {
  const { system, zookeeper, placeOf } = config;
  if (!zookeeper['zk.zkEnable']) checkAlone(config);
  if (zookeeper['zk.zkClientAuth'] && !zookeeper['zk.zkAuth'])
    throw configError(
      placeOf('zookeeper', 'zk.zkClientAuth'),
      'zk.zkClientAuth protects nothing without zk.zkAuth. Add that.',
    );

  const host = bindHost(config);
  const lacking = lackingSecurity(config);
  if (!isLoopback(host) && !system.trustedNetwork && lacking.length > 0) {
    throw configError(
      placeOf('system', 'bindAddress'),
      `bindAddress=${host} would open this broker to anyone who can reach this machine. Secure it with ` +
        `${new Intl.ListFormat('en-GB').format(lacking)}, add trustedNetwork=true to [system] if that is safe, or remove bindAddress.`,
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
