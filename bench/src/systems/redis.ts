import { LOOPBACK } from '../lab/workspace.ts';
import { locate } from './programs.ts';
import type { System } from './system.ts';

export const redis: System = {
  name: 'redis',
  label: 'Redis Streams',
  sendTunings: [
    { window: 400, batch: 100 },
    { window: 2000, batch: 500 },
    { window: 8000, batch: 1000 },
  ],
  readBatches: [200, 1000, 5000],

  async start(workspace) {
    const port = await workspace.port();
    const config = {
      bind: LOOPBACK,
      port,
      dir: workspace.folder('redis'),
      appendonly: 'yes',
      appendfsync: 'always',
      // No snapshots and no rewriting of the log: both would fork in the middle of a trial.
      save: '',
      'auto-aof-rewrite-percentage': 0,
    };
    const args = Object.entries(config).flatMap(([key, value]) => [`--${key}`, String(value)]);
    const server = workspace.spawn(locate('redis-server'), args);
    await server.ready(() => server.output.includes('Ready to accept connections'));
    return { driver: 'redis', address: `${LOOPBACK}:${port}` };
  },
};
