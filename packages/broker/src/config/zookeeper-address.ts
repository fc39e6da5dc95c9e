import { host, integer, refuse } from './values.ts';

export interface ZooKeeperAddress {
  hosts: string;
  root?: string;
}

export function zooKeeperRoot(text: string): string {
  return `/${text.split('/').filter(Boolean).join('/')}`;
}

export function zooKeeperAddress(text: string): ZooKeeperAddress {
  const [servers = '', ...root] = text.split('/');
  const hosts = servers.split(',').map((server) => {
    const [, name = '', port = '2181'] =
      /^(\[.*\]|[^:]+)(?::(\d+))?$/.exec(server.trim()) ?? refuse('host:port,host:port', text);
    host(name);
    return `${name}:${integer(1, 65_535)(port)}`;
  });
  return { hosts: hosts.join(','), root: root.some(Boolean) ? zooKeeperRoot(root.join('/')) : undefined };
}
