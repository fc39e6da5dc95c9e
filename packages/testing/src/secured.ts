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

export interface SecuritySetup {
  settings: Settings;
  /** These options log a client in as the user `admin`. */
  clientOptions: ClientOptions;
}

/** Creates a self-signed certificate with the `openssl` command, and returns its paths as a [tls] section. */
export async function makeCertificate(
  folder: string,
  hosts = ['127.0.0.1', 'localhost'],
): Promise<{ certFile: string; keyFile: string; caFile: string }> {
  await mkdir(folder, { recursive: true });
  const [certFile, keyFile] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const names = hosts.map((host) => `${isIP(host) ? 'IP' : 'DNS'}:${host}`);
  const key = '-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes';
  const request = `req -x509 ${key} -days 365 -subj /CN=metaq`.split(' ');
  const args = [...request, '-addext', `subjectAltName=${names}`, '-keyout', keyFile, '-out', certFile];
  await promisify(execFile)('openssl', args).catch((cause) => {
    const text = `openssl could not make a certificate. ${messageOf(cause)}`;
    throw new MetaqError('START_REFUSED', text, { cause });
  });
  return { certFile, keyFile, caFile: certFile };
}

/** Sets up TLS, an admin user and ACLs. The passwords are saved, because the ACLs in ZooKeeper's data outlive a run. */
export async function secure(folder: string): Promise<SecuritySetup> {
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
