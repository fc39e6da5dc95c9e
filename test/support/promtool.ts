import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { QUIET_INSTALL, systemProgram } from './system-program.ts';

// Where it has no package of its own, it is taken out of the server's, which would start a service if installed.
const EXTRACT = [
  'cd "$(mktemp -d)"',
  'apt-get download prometheus',
  'dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x -C /usr/local/bin --strip-components=3 ./usr/bin/promtool',
  'rm -r "$PWD"',
].join(' && ');

export const PROMTOOL = systemProgram('promtool', ['promtool'], {
  apt: [`sh -c '${QUIET_INSTALL} promtool || (${EXTRACT})'`],
  brew: 'prometheus',
});

/** Rejects, with what it said, unless it finds nothing wrong. */
export async function promtool(args: string[], input = '') {
  const running = promisify(execFile)(PROMTOOL.path(), args);
  running.child.stdin.on('error', () => {}).end(input);
  await running.catch(({ message, stdout }) => Promise.reject(new Error(message + stdout)));
}
