import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Broker, type ConfigObject, loadConfig } from '@metaq/broker';
import { BrokerConnection, type BrokerTarget } from '@metaq/common/client';
import { FrameReader, MIB, type ReplyHeader } from '@metaq/common/protocol';
import { makeCertificate } from '@metaq/testing';
import type { TestContext } from 'vitest';
import { QUIET } from './quiet.ts';
import { freshRoot } from './zookeeper.ts';

export const PASSWORD = 'correct horse';

/**
 * A broker in this process. Each user's password is `PASSWORD`, unless it has a hash. `settings` may be altered
 * for a reload or a restart.
 */
export async function securedBroker(
  { onTestFinished }: Pick<TestContext, 'onTestFinished'>,
  { users = {}, zookeeper: zooKeeperSettings = {}, hosts }: ConfigObject & { hosts?: string[] } = {},
) {
  const folder = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const passwordFile = join(folder, 'password');
  await writeFile(passwordFile, `${PASSWORD}\n`);
  const zookeeper = freshRoot();
  const files = hosts && (await makeCertificate(folder, hosts));
  const tls = files && { ca: await readFile(files.caFile, 'utf8') };
  const settings = {
    system: { brokerId: 0, serverPort: 0, kafkaPort: 0, dataPath: folder, bindAddress: '127.0.0.1' },
    zookeeper: { 'zk.zkConnect': zookeeper, ...zooKeeperSettings },
    topics: { '*': {} },
    tls: files,
    users: Object.fromEntries(
      Object.entries(users).map(([name, user]) => [
        name,
        user.passwordHash ? user : { passwordFile, ...user },
      ]),
    ),
  };
  const logged: string[] = [];
  const note = (fields: object, message: string) => void logged.push(JSON.stringify(fields) + message);
  const logger = { debug: note, info: note, warn: note, error: note };
  const readConfig = () => loadConfig(settings);

  const site = {
    ...{ folder, passwordFile, zookeeper, settings, tls, logged },
    broker: undefined as unknown as Broker,
    async restart() {
      await site.broker?.close();
      site.broker = await Broker.start(await readConfig(), { httpPort: 0, logger, readConfig });
    },
    reload: () => site.broker.reloader.reload(),
    optionsOf: (user: string) => ({ zookeeper, tls, auth: { user, password: PASSWORD }, logger: QUIET }),
    async connect(user?: string, target: Partial<BrokerTarget> = {}, onClose?: (reason: Error) => void) {
      const auth = user === undefined ? undefined : { user, password: PASSWORD };
      const connection = new BrokerConnection(
        { host: '127.0.0.1', port: site.broker.port, tls, auth, ...target },
        onClose,
      );
      onTestFinished(() => connection.close());
      await connection.greeting;
      return connection;
    },
    /** Sends bytes without TLS, and gives every reply until the broker hangs up. */
    async repliesTo(bytes: Buffer[]) {
      const replies: ReplyHeader[] = [];
      const onFrame = (header: unknown) => replies.push(header as ReplyHeader);
      const reader = new FrameReader({ limits: { maxHeaderBytes: MIB, maxBodyBytes: MIB }, onFrame });
      const socket = connect(site.broker.port, '127.0.0.1').on('data', (chunk) => reader.push(chunk));
      socket.write(Buffer.concat(bytes));
      await once(socket, 'close');
      return replies;
    },
  };
  onTestFinished(() => site.broker?.close());
  await site.restart();
  return site;
}
