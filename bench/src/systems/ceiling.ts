import { join } from 'node:path';
import { BUILT } from '../lab/settings.ts';
import { LOOPBACK, type Workspace } from '../lab/workspace.ts';
import type { System } from './system.ts';

async function startServer(workspace: Workspace, name: string): Promise<string> {
  const port = await workspace.port();
  const server = workspace.spawn(process.execPath, [join(BUILT, 'ceiling-server.js'), `${port}`], {
    cwd: workspace.folder(name),
  });
  await server.ready(() => server.output.includes('listening'));
  return `${LOOPBACK}:${port}`;
}

/** The client itself sends to each server, which is the least that several copies can cost. */
export function ceilingWith(copies: number): System {
  return {
    name: 'ceiling',
    label: 'ceiling',
    sendTunings: [1000, 10_000, 50_000].map((window) => ({ window, batch: 1 })),

    async start(workspace) {
      const addresses: string[] = [];
      while (addresses.length < copies)
        addresses.push(await startServer(workspace, `ceiling-${addresses.length}`));
      return { driver: 'ceiling', address: addresses.join() };
    },
  };
}

export const ceiling: System = ceilingWith(1);
