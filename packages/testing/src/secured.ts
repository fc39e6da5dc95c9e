import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { ClientOptions } from '@metaq/common/client';
import { MetaqError, messageOf } from '@metaq/common/protocol';
import type { Settings } from './settings.ts';

export interface Secured {
  settings: Settings;
  /** For the user `admin`. */
  clientOptions: ClientOptions;
}

/** A certificate that is its own authority, as a [tls] section. It takes the `openssl` command. */
export async function makeCertificate(
  folder: string,
  hosts = ['127.0.0.1', 'localhost'],
): Promise<{ certFile: string; keyFile: string; caFile: string }> {
  await mkdir(folder, { recursive: true });
  const [certFile, keyFile] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const names = hosts.map((host) => `${isIP(host) ? 'IP' : 'DNS'}:${host}`);
  await promisify(execFile)('openssl', [
    ...'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=metaq'.split(
      ' ',
    ),
    ...['-addext', `subjectAltName=${names}`, '-keyout', keyFile, '-out', certFile],
  ]).catch((cause) => {
    throw new MetaqError('START_REFUSED', `openssl could not make a certificate. ${messageOf(cause)}`, {
      cause,
    });
  });
  return { certFile, keyFile, caFile: certFile };
}

/** TLS, a user and ACLs, on loopback. The passwords stay in `folder`, since ZooKeeper's data would lock out others. */
export async function secure(folder: string): Promise<Secured> {
  const tls = await makeCertificate(folder);
  const passwordIn = async (name: string): Promise<string> => {
    const file = join(folder, name);
    if (!existsSync(file)) await writeFile(file, randomBytes(18).toString('hex'), { mode: 0o600 });
    return readFile(file, 'utf8');
  };
  const zookeeperAuth = `client:${await passwordIn('zookeeper-client')}`;
  return {
    settings: {
      system: { bindAddress: '127.0.0.1' },
      zookeeper: {
        'zk.zkAuth': `broker:${await passwordIn('zookeeper-broker')}`,
        'zk.zkClientAuth': zookeeperAuth,
      },
      tls,
      users: { admin: { passwordFile: join(folder, 'admin'), admin: true } },
    },
    clientOptions: {
      zookeeperAuth,
      auth: { user: 'admin', password: await passwordIn('admin') },
      tls: { ca: await readFile(tls.caFile, 'utf8') },
    },
  };
}
