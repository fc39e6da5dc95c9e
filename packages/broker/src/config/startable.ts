import type { BrokerConfig } from './broker-config.ts';
import { bindHost, isLoopback, lackingSecurity } from './exposure.ts';
import { MAX_KAFKA_BROKER_ID, MAX_KAFKA_REPLICA_ID, nodeIdOf } from './node-id.ts';
import { configError } from './sections.ts';

/** Refuses well-formed settings that a broker could not honour, or that would expose it to the network unprotected. */
export function checkStartable(config: BrokerConfig): void {
  const { system, zookeeper, locationOf } = config;
  if (!zookeeper['zk.zkEnable']) checkAlone(config);
  if (zookeeper['zk.zkClientAuth'] && !zookeeper['zk.zkAuth'])
    throw configError(
      locationOf('zookeeper', 'zk.zkClientAuth'),
      'zk.zkClientAuth protects nothing without zk.zkAuth. Add that.',
    );
  if (system.kafkaPort !== undefined && nodeIdOf(system.brokerId, system.replicaId) === undefined) {
    throw configError(
      locationOf('system', 'kafkaPort'),
      `Kafka's protocol needs a brokerId up to ${MAX_KAFKA_BROKER_ID} and a replicaId up to ${MAX_KAFKA_REPLICA_ID}. Remove kafkaPort, or use smaller ids.`,
    );
  }

  const host = bindHost(config);
  const lacking = lackingSecurity(config);
  if (!isLoopback(host) && !system.trustedNetwork && lacking.length > 0) {
    throw configError(
      locationOf('system', 'bindAddress'),
      `bindAddress=${host} would open this broker to anyone who can reach this machine. Secure it with ` +
        `${new Intl.ListFormat('en-GB').format(lacking)}, add trustedNetwork=true to [system] if that is safe, or remove bindAddress.`,
    );
  }
}

function checkAlone({ system, locationOf }: BrokerConfig): void {
  const mostWhenAlone = [
    ['replicaId', 0],
    ['replicas', 1],
    ['minInSync', 1],
  ] as const;
  for (const [key, most] of mostWhenAlone) {
    if ((system[key] ?? most) <= most) continue;
    throw configError(
      locationOf('system', key),
      `${key}=${system[key]} asks for replicas, which need ZooKeeper. Remove it, or remove zk.zkEnable=false.`,
    );
  }
}
