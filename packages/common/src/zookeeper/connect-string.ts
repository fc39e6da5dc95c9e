import { isIPv6 } from 'node:net';
import { MetaqError, quote } from '../protocol/index.ts';
import { isLegalSegment } from './escaping.ts';

export interface HostPort {
  host: string;
  port: number;
}

export interface Ensemble {
  servers: HostPort[];
  /** The root is `/`, or a path with no slash at its end. */
  root: string;
}

const DEFAULT_PORT = 2181;
const SERVER = /^(?:\[(?<bracketed>[^\]]+)\]|(?<name>[\p{L}\p{N}._-]+))(?::(?<port>\d+))?$/u;

/** Parses `host:port,host:port/root`. The argument `root` is appended to the root in the string. */
export function parseConnectString(text: string, root = '/'): Ensemble {
  const refuse = (fault: string): never => {
    throw new MetaqError(
      'INVALID_OPTION',
      `The ZooKeeper address ${quote(text)} ${fault}. Write it as host:port,host:port/root, with an IPv6 host in brackets.`,
    );
  };
  const [hosts = '', ...suffix] = text.trim().split('/');

  const entries = hosts.split(',').map((entry) => entry.trim());
  const servers = entries.filter(Boolean).map((entry): HostPort => {
    const { bracketed, name, port = DEFAULT_PORT } = SERVER.exec(entry)?.groups ?? {};
    const host = bracketed !== undefined && isIPv6(bracketed) ? bracketed : name;
    if (host === undefined) return refuse(`holds ${quote(entry)}, which is not a host and port`);
    if (Number(port) < 1 || Number(port) > 65_535) refuse(`has the port ${port}, outside 1 to 65535`);
    return { host, port: Number(port) };
  });
  if (servers.length === 0) refuse('names no server');

  const segments = [...suffix, ...root.split('/')].filter(Boolean);
  const illegal = segments.find((segment) => !isLegalSegment(segment));
  if (illegal !== undefined) refuse(`has a root with ${quote(illegal)} in it, which ZooKeeper forbids`);
  return { servers, root: `/${segments.join('/')}` };
}

export function formatServer({ host, port }: HostPort): string {
  return `${isIPv6(host) ? `[${host}]` : host}:${port}`;
}

export function formatEnsemble({ servers, root }: Ensemble): string {
  return servers.map(formatServer).join(',') + (root === '/' ? '' : root);
}
