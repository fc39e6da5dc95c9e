import { BlockList, isIPv6 } from 'node:net';
import type { BrokerConfig } from './broker-config.ts';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || LOOPBACK.check(host, isIPv6(host) ? 'ipv6' : 'ipv4');
}

/** The address that both of a broker's ports listen on. */
export function bindHost({ system }: BrokerConfig): string {
  return system.bindAddress ?? (system.trustedNetwork ? '0.0.0.0' : '127.0.0.1');
}
