import { writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { LOOPBACK } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { Peer } from './system.ts';

export const rabbitmq: Peer = {
  name: 'rabbitmq',
  label: 'RabbitMQ Streams',
  hasDisk: true,
  sendTunings: [
    { window: 2000, batch: 1 },
    { window: 2000, batch: 100 },
    { window: 4000, batch: 500 },
    { window: 16_000, batch: 2000 },
  ],
  // Its client decodes only the first sub-entry batch of a chunk. One batch at a time gives each its own.
  fillTuning: { window: 2000, batch: 2000 },

  async start(workspace) {
    const program = locate('rabbitmq-server');
    const folder = workspace.folder('rabbitmq');
    const file = (name: string, ...lines: string[]): string => {
      writeFileSync(join(folder, name), `${lines.join('\n')}\n`);
      return join(folder, name);
    };
    const port = await workspace.port();
    const env = {
      PATH: process.env.PATH,
      HOME: folder,
      LANG: 'C.UTF-8',
      ERL_EPMD_ADDRESS: LOOPBACK,
      ERL_EPMD_PORT: `${await workspace.port()}`,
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
      RABBITMQ_NODENAME: 'bench@localhost',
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
        `stream.listeners.tcp.1 = ${LOOPBACK}:${port}`,
        `stream.advertised_host = ${LOOPBACK}`,
        `stream.advertised_port = ${port}`,
      ),
    };
    // Started here, in the foreground: left to Erlang, it would become a daemon and stay.
    workspace.spawn(locate('epmd'), [], { env });
    const server = workspace.spawn(program, [], { env, cwd: folder });
    await server.ready(() => /completed with \d+ plugins/.test(server.output));
    return { driver: 'rabbitmq', address: `${LOOPBACK}:${port}` };
  },
};
