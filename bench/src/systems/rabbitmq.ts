import { writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { LOOPBACK, type Workspace } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { Server, System } from './system.ts';

const JOIN_FIRST = [
  'cluster_formation.peer_discovery_backend = classic_config',
  'cluster_formation.classic_config.nodes.1 = bench0@localhost',
];

export const rabbitmq: System = {
  name: 'rabbitmq',
  label: 'RabbitMQ Streams',
  sendTunings: [
    { window: 2000, batch: 1 },
    { window: 2000, batch: 100 },
    { window: 4000, batch: 500 },
    { window: 16_000, batch: 2000 },
    { window: 64_000, batch: 2000 },
  ],
  // Its client decodes only the first sub-entry batch of a chunk. One batch at a time gives each its own.
  fillTuning: { window: 2000, batch: 2000 },

  start: (workspace) => startNodes(workspace, 1),
};

/** A stream has a copy on every node. Each copy listens on every interface until its leader has connected. */
export function rabbitmqCluster(size: number): System {
  return { ...rabbitmq, start: (workspace) => startNodes(workspace, size) };
}

async function startNodes(workspace: Workspace, size: number): Promise<Server> {
  const program = locate('rabbitmq-server');
  const shared = { home: workspace.folder('erlang'), epmdPort: await workspace.port() };
  const ports: number[] = [];
  // One at a time, so that each finds the first to join.
  for (let index = 0; index < size; index++) {
    const { env, folder, port } = await configure(workspace, index, shared);
    // Started here, in the foreground: left to Erlang, it would become a daemon and stay.
    if (index === 0) workspace.spawn(locate('epmd'), [], { env });
    const server = workspace.spawn(program, [], { env, cwd: folder });
    await server.ready(() => /completed with \d+ plugins/.test(server.output));
    ports.push(port);
  }
  return { driver: 'rabbitmq', address: `${LOOPBACK}:${ports[0]}` };
}

async function configure(
  workspace: Workspace,
  index: number,
  { home, epmdPort }: { home: string; epmdPort: number },
): Promise<{ env: NodeJS.ProcessEnv; folder: string; port: number }> {
  const folder = workspace.folder('rabbitmq');
  const file = (name: string, ...lines: string[]): string => {
    writeFileSync(join(folder, name), `${lines.join('\n')}\n`);
    return join(folder, name);
  };
  const port = await workspace.port();
  const env = {
    PATH: process.env.PATH,
    HOME: home,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: LOOPBACK,
    ERL_EPMD_PORT: `${epmdPort}`,
    // These reach the short-lived Erlang nodes that RabbitMQ starts, too. Schedulers that spin while
    // idle would take a core from the client.
    ERL_AFLAGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none',
    // Names resolve from this file alone, so it asks no DNS server.
    ERL_INETRC: file(
      'inetrc',
      `{host, {127,0,0,1}, ["localhost", "${hostname()}"]}.`,
      '{lookup, [file]}.',
      '{resolv_conf, ""}.',
    ),
    RABBITMQ_NODENAME: `bench${index}@localhost`,
    RABBITMQ_DIST_PORT: `${await workspace.port()}`,
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
    RABBITMQ_CONF_ENV_FILE: file('rabbitmq-env.conf'),
    // Its syslog client opens a UDP socket even when unused.
    RABBITMQ_ADVANCED_CONFIG_FILE: file(
      'advanced.config',
      '[{syslog, [{protocol, {rfc3164, udp, [{ip, {127,0,0,1}}]}}]}].',
    ),
    RABBITMQ_ENABLED_PLUGINS_FILE: file('enabled_plugins', '[rabbitmq_stream].'),
    RABBITMQ_CONFIG_FILE: file(
      'rabbitmq.conf',
      'listeners.tcp = none',
      ...(index > 0 ? JOIN_FIRST : []),
      `stream.listeners.tcp.1 = ${LOOPBACK}:${port}`,
      `stream.advertised_host = ${LOOPBACK}`,
      `stream.advertised_port = ${port}`,
    ),
  };
  return { env, folder, port };
}
