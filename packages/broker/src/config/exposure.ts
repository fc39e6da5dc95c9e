import { BlockList, isIPv6 } from 'node:net';
import type { BrokerConfig } from './broker-config.ts';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || LOOPBACK.check(host, isIPv6(host) ? 'ipv6' : 'ipv4');
}

/** Returns the settings that a broker still needs before it may listen on a network that it does not trust. */
export function lackingSecurity({ tls, users, zookeeper }: BrokerConfig): string[] {
  return [
    ...(tls ? [] : ['[tls]']),
    ...(users.size > 0 ? [] : ['[user=NAME]']),
    ...(zookeeper['zk.zkAuth'] || !zookeeper['zk.zkEnable'] ? [] : ['zk.zkAuth']),
  ];
}

/** Returns the address that both of a broker's ports listen on. */
export function bindHost(config: BrokerConfig): string {
  const { bindAddress, trustedNetwork } = config.system;
  return bindAddress ?? (trustedNetwork || lackingSecurity(config).length === 0 ? '0.0.0.0' : '127.0.0.1');
}
