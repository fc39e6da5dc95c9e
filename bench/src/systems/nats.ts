import type { Child } from '../lab/child.ts';
import { until } from '../lab/until.ts';
import { LOOPBACK, type Workspace } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { System } from './system.ts';

export const nats: System = {
  name: 'nats',
  label: 'NATS JetStream',
  sendTunings: [100, 500, 2000].map((window) => ({ window, batch: 1 })),
  readBatches: [500, 2000, 10_000],

  async start(workspace) {
    const port = await workspace.port();
    await startServer(workspace, port);
    return { driver: 'nats', address: `${LOOPBACK}:${port}` };
  },
};

export function natsCluster(size: number): System {
  return {
    ...nats,
    async start(workspace) {
      const members: { port: number; route: string }[] = [];
      while (members.length < size) {
        members.push({ port: await workspace.port(), route: `nats://${LOOPBACK}:${await workspace.port()}` });
      }
      const routes = members.map(({ route }) => route).join(',');
      const servers = await Promise.all(
        members.map(({ port, route }) =>
          startServer(workspace, port, [
            '--name',
            `${port}`,
            '--cluster_name',
            'bench',
            '--cluster',
            route,
            '--routes',
            routes,
          ]),
        ),
      );
      await until('JetStream to elect a leader', () =>
        servers.every(({ output }) =>
          /new metadata leader|Self is new JetStream cluster metadata leader/.test(output),
        ),
      );
      return { driver: 'nats', address: `${LOOPBACK}:${members[0]?.port}` };
    },
  };
}

async function startServer(workspace: Workspace, port: number, more: string[] = []): Promise<Child> {
  const args = [
    '--jetstream',
    '--addr',
    LOOPBACK,
    '--port',
    `${port}`,
    '--store_dir',
    workspace.folder('nats'),
  ];
  const server = workspace.spawn(locate('nats-server'), [...args, ...more]);
  await server.ready(() => server.output.includes('Server is ready'));
  return server;
}
