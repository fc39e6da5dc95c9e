import { LOOPBACK } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { Peer } from './system.ts';

export const nats: Peer = {
  name: 'nats',
  label: 'NATS JetStream',
  hasDisk: true,
  sendTunings: [100, 500, 2000].map((window) => ({ window, batch: 1 })),
  readBatches: [500, 2000, 10_000],

  async start(workspace) {
    const port = await workspace.port();
    const args = [
      '--jetstream',
      '--addr',
      LOOPBACK,
      '--port',
      `${port}`,
      '--store_dir',
      workspace.folder('nats'),
    ];
    const server = workspace.spawn(locate('nats-server'), args);
    await server.ready(() => server.output.includes('Server is ready'));
    return { driver: 'nats', address: `${LOOPBACK}:${port}` };
  },
};
