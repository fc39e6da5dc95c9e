/** Chooses the addresses that clients and other brokers are told, and refuses to start on one that they could not reach. */
import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { hostname, networkInterfaces } from 'node:os';
import {
  codecs,
  type HostPort,
  parseConnectString,
  paths,
  type Registry,
  readChildren,
} from '@metaq/common/zookeeper';
import { type BrokerConfig, bindHost, connectString, isLoopback } from '../config/index.ts';
import { startRefused } from '../topics/data-folder.ts';

/** Refuses to start a broker that listens on loopback if its ZooKeeper or its host name is on another machine. */
export async function checkLocalSettings(config: BrokerConfig): Promise<void> {
  if (!isLoopback(bindHost(config))) return;
  for (const { host } of zooKeeperServers(config)) {
    if (await isRemote(host)) throw unreachable(`its ZooKeeper is on another machine (${host})`);
  }
  const { hostName, advertisedPort } = config.system;
  if (hostName === undefined || advertisedPort !== undefined) return;
  const addresses = await addressesOf(hostName);
  if (!addresses.some(isLoopback)) throw unreachable(`clients would be told to find it at ${hostName}`);
}

/** Refuses to start a broker that listens on loopback if another broker of the cluster is on another machine. */
export async function checkLocalPeers(config: BrokerConfig, registry: Registry): Promise<void> {
  if (!isLoopback(bindHost(config))) return;
  for (const [id, { host }] of await readChildren(registry, paths.brokerIds, codecs.broker)) {
    if (await isRemote(host)) throw unreachable(`broker ${id} is on another machine (${host})`);
  }
}

/**
 * Returns `hostName`, or else the one address that the broker listens on, or else the one from which it reaches
 * ZooKeeper.
 */
export async function advertisedHost(config: BrokerConfig): Promise<string> {
  return config.system.hostName ?? (await listeningHost(config));
}

/** Returns the address at which other brokers are told to reach this one, which listens on `port`. */
export async function peerAddressOf(
  config: BrokerConfig,
  advertised: HostPort,
  port: number,
): Promise<HostPort> {
  const { peerHostName, advertisedPort } = config.system;
  if (peerHostName !== undefined) return { host: peerHostName, port };
  if (!config.zookeeper['zk.zkEnable'])
    return { host: config.tls ? advertised.host : localHost(config), port };
  // In a container that publishes its port on the host's loopback, that address leads to the container itself.
  const isPublishedOnLoopback =
    advertisedPort !== undefined && isLoopback(advertised.host) && !isLoopback(bindHost(config));
  // With TLS the advertised name has to stay, since the certificate would not name the container's address.
  return isPublishedOnLoopback && !config.tls ? { host: await listeningHost(config), port } : advertised;
}

/** Without ZooKeeper a broker has no peers, and only its own process dials it. */
function localHost(config: BrokerConfig): string {
  const bound = bindHost(config);
  return isWildcard(bound) ? 'localhost' : bound;
}

function isWildcard(host: string): boolean {
  return host === '0.0.0.0' || host === '::';
}

async function listeningHost(config: BrokerConfig): Promise<string> {
  const bound = bindHost(config);
  if (!isWildcard(bound)) return bound;

  const servers = zooKeeperServers(config);
  if (servers.length === 0) return hostname();
  const { address, port } = await Promise.any(
    servers.map(async ({ host, port }) => ({
      ...(await lookup(host, { family: bound === '::' ? 0 : 4 })),
      port,
    })),
  );
  // Connecting a datagram socket sends nothing. It only makes the system choose a route.
  const probe = createSocket(address.includes(':') ? 'udp6' : 'udp4');
  try {
    probe.connect(port, address);
    await once(probe, 'connect');
    return probe.address().address;
  } finally {
    probe.close();
  }
}

function zooKeeperServers(config: BrokerConfig): HostPort[] {
  return config.zookeeper['zk.zkEnable'] ? parseConnectString(connectString(config)).servers : [];
}

/** Whether the host is another machine. A name that does not resolve is not, so that the connection reports the error. */
async function isRemote(host: string): Promise<boolean> {
  const own = Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? []);
  const addresses = await addressesOf(host);
  return addresses.length > 0 && !addresses.some((address) => isLoopback(address) || own.includes(address));
}

async function addressesOf(host: string): Promise<string[]> {
  const found = await lookup(host, { all: true }).catch(() => []);
  return found.map(({ address }) => address);
}

function unreachable(why: string): Error {
  return startRefused(
    `This broker listens on loopback only, but ${why}, so its clients could not reach it. Secure it with [tls], [user=NAME] and zk.zkAuth. Or, if everyone who can reach ` +
      'this machine may read and write every topic, add these lines to server.ini:\n\n[system]\ntrustedNetwork=true',
  );
}
