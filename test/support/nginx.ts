import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { watchdog } from '../../packages/testing/src/zookeeper/installed.ts';
import { QUIET_INSTALL, systemProgram } from './system-program.ts';

// The program alone is taken out of its package, which would start a service if installed.
const EXTRACT = [
  'cd "$(mktemp -d)"',
  'apt-get download nginx',
  'dpkg-deb --fsys-tarfile nginx_*.deb | tar -x -C /usr/local/bin --strip-components=3 ./usr/sbin/nginx',
  'rm -r "$PWD"',
].join(' && ');

export const NGINX = systemProgram(
  'nginx',
  ['nginx'],
  { apt: [`${QUIET_INSTALL} libpcre2-8-0`, `sh -c '${EXTRACT}'`], brew: 'nginx' },
  () => ['/usr/sbin'],
);

/** An nginx on loopback, with its default limits, whose one server block holds `directives`. It ends with this process. */
export async function startNginx(folder: string, directives: string) {
  const port = await reservePort();
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (kind) => `${kind}_temp_path ${kind};`,
  );
  const config = `daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
    http { access_log off; ${temporary.join(' ')} server { listen 127.0.0.1:${port}; ${directives} } }`;
  writeFileSync(join(folder, 'nginx.conf'), config);
  const command = [NGINX.path(), '-p', folder, '-c', 'nginx.conf', '-e', 'stderr'];
  const child = spawn('/bin/sh', ['-c', watchdog('KILL'), 'nginx', ...command], {
    detached: true,
    stdio: ['pipe', 'ignore', 'inherit'],
  });
  for (;;) {
    if (child.exitCode !== null) throw new Error('nginx did not start.');
    const socket = connect(port, '127.0.0.1');
    const isUp = await once(socket, 'connect').catch(() => false);
    socket.destroy();
    if (isUp) return { port, close: () => void child.stdin.destroy() };
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}
