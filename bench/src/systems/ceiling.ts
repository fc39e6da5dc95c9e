import { join } from 'node:path';
import { BUILT } from '../lab/settings.ts';
import { LOOPBACK } from '../lab/workspace.ts';
import type { System } from './system.ts';

export const ceiling: System = {
  name: 'ceiling',
  label: 'ceiling',
  sendTunings: [1000, 10_000, 50_000].map((window) => ({ window, batch: 1 })),

  async start(workspace) {
    const port = await workspace.port();
    const server = workspace.spawn(process.execPath, [join(BUILT, 'ceiling-server.js'), `${port}`], {
      cwd: workspace.folder('ceiling'),
    });
    await server.ready(() => server.output.includes('listening'));
    return { driver: 'ceiling', address: `${LOOPBACK}:${port}` };
  },
};
