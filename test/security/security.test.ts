import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { copyFile, readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createServer } from 'node:tls';
import { createAdmin } from '@metaq/admin';
import { Broker, hashPassword, loadConfig } from '@metaq/broker';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { makeCertificate, startCluster } from '@metaq/testing';
import { expect, test, vi } from 'vitest';
import { batchOf } from '../support/batches.ts';
import { runCommand, scratchFolder } from '../support/command.ts';
import { topicOn } from '../support/embedded-broker.ts';
import { QUIET } from '../support/quiet.ts';
import { until } from '../support/registry.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';

const HOSTS = ['127.0.0.1'];
const APP = { publish: 't', subscribe: 't', groups: 'g' };

/** What a producer, one without ZooKeeper and a consumer each fail with. */
async function refusalsOf(site, { zookeeper, ...options }) {
  await using producer = await createProducer({ zookeeper, ...options });
  await using consumer = await createConsumer({ zookeeper, ...options, group: 'g' });
  const direct = createProducer({ ...options, brokers: [`127.0.0.1:${site.broker.port}`] });
  const attempts = [
    producer.send('t', 'x'),
    producer.send('t', 'x', { key: 'k' }),
    producer.transaction((tx) => void tx.send('t', 'x')),
    direct.then((opened) => opened.send('t', 'x').finally(() => opened.close())),
    consumer.subscribe('t', () => {}),
  ];
  return await Promise.all(
    attempts.map((attempt) => attempt.catch(({ code, message }) => `${code} ${message}`)),
  );
}

test.concurrent('a secured cluster replicates, fails over, reloads on SIGHUP and serves the command line', async (context) => {
  const hashed = await runCommand(['hash-password'], { input: `\uFEFF${PASSWORD}\r\n` });
  const passwordHash = hashed.stdout.trim();
  const settings = { users: { app: { passwordHash, ...APP } } };
  const cluster = await startCluster({ secure: true, replicas: 2, settings });
  context.onTestFinished(() => cluster.close());
  const options = { ...cluster.clientOptions, auth: { user: 'app', password: PASSWORD }, logger: QUIET };
  await using producer = await createProducer(options);
  const large = randomBytes(3_000_000);
  await Promise.all([producer.send('t', large), producer.send('t', 'poison')]);

  const first = await cluster.leader();
  await first.kill();
  await first.restart();
  await first.inSync();
  await producer.send('t', 'later');
  const seen = [];
  await using consumer = await createConsumer({ ...options, group: 'g' });
  const handle = ({ value }) =>
    value === 'poison' ? Promise.reject(new Error('no')) : void seen.push(value);
  await consumer.subscribe('t', handle, { retry: { attempts: 1 } });
  await until(() => expect(seen).toHaveLength(2));
  expect([large.equals(seen[0]), seen[1]]).toEqual([true, 'later']);

  const caFile = join(scratchFolder(), 'ca.pem');
  await writeFile(caFile, options.tls.ca);
  const env = {
    ...{ METAQ_ZOOKEEPER: cluster.zookeeper, METAQ_ZOOKEEPER_AUTH: options.zookeeperAuth },
    ...{ METAQ_TLS_CA: caFile, METAQ_USER: 'app', METAQ_PASSWORD: PASSWORD },
  };
  const [letters, forbidden, check] = await Promise.all([
    runCommand(['consume', 'g.dead-letters', '--max', '1'], { env }),
    runCommand(['topics', 'create', 'more'], { env }),
    runCommand(['config', 'check', first.configFile]),
  ]);
  expect(letters).toMatchObject({ status: 0, stdout: 'poison\n' });
  expect(forbidden).toMatchObject({ status: 1, stderr: expect.stringContaining('"app" may not create') });

  for (const { configFile, pid } of cluster.brokers) {
    await writeFile(configFile, (await readFile(configFile, 'utf8')).replace('publish=t', ''));
    process.kill(pid, 'SIGHUP');
  }
  await until(() => expect(producer.send('t', 'x')).rejects.toMatchObject({ code: 'FORBIDDEN' }));

  const shown = [check.stdout, check.stderr, ...cluster.brokers.map(({ log }) => log)].join();
  const [, brokerSecret] = /zkAuth=broker:(\w+)/.exec(await readFile(first.configFile, 'utf8'));
  expect(check.stdout).toContain('zk.zkClientAuth=(hidden)');
  for (const secret of [PASSWORD, passwordHash, brokerSecret, options.zookeeperAuth.slice(7), 'PRIVATE KEY'])
    expect(shown).not.toContain(secret);
});

test.concurrent('every client says at once why it is not let in', async (context) => {
  const site = await securedBroker(context, { users: { app: APP, idle: {} }, hosts: HOSTS });
  const other = await makeCertificate(scratchFolder());
  const options = site.optionsOf('app');
  const cases = [
    [{ tls: false }, /^TLS_FAILED .*speaks only TLS. Set the tls option/],
    [{ tls: true }, /^TLS_FAILED .*certificate is not trusted/],
    [{ tls: { ca: await readFile(other.caFile) } }, /^TLS_FAILED .*certificate is not trusted/],
    [{ tls: { ...site.tls, servername: 'elsewhere' } }, /^TLS_FAILED .*certificate is for another host/],
    [{ auth: undefined }, /^UNAUTHENTICATED .*METAQ_USER/],
    [{ auth: { user: 'app', password: 'a guess' } }, /^UNAUTHENTICATED .*name or the password is wrong/],
    [{ auth: { user: 'a guess', password: PASSWORD } }, /^UNAUTHENTICATED .*name or the password is wrong/],
    [site.optionsOf('idle'), /^FORBIDDEN User "idle" may not/],
  ];
  for (const isTopicThere of [false, true]) {
    if (isTopicThere) await topicOn(await site.connect('app'));
    for (const [change, reason] of cases)
      for (const refusal of await refusalsOf(site, { ...options, ...change }))
        expect(refusal).toMatch(reason);
  }
  expect(site.logged.join()).not.toMatch(/a guess|correct horse/);

  await using direct = await createProducer({
    ...options,
    zookeeper: undefined,
    brokers: [`127.0.0.1:${site.broker.port}`],
  });
  expect(await direct.send('t', 'x')).toMatchObject({ offset: 0 });
});

test.concurrent('a subscription waits for a broker that is slow to check its password', async (context) => {
  const site = await securedBroker(context, { users: { app: APP } });
  const { users } = site.broker.security;
  const authenticate = users.authenticate.bind(users);
  vi.spyOn(users, 'authenticate').mockImplementation((...login) =>
    sleep(2500).then(() => authenticate(...login)),
  );
  const auth = { user: 'app', password: 'a guess' };
  await using consumer = await createConsumer({ ...site.optionsOf('app'), auth });
  await expect(consumer.subscribe('t', () => {})).rejects.toMatchObject({ code: 'UNAUTHENTICATED' });
});

test.concurrent('a client with TLS is told that the broker has none, and so is the broker', async (context) => {
  const site = await securedBroker(context);
  for (const refusal of await refusalsOf(site, { ...site.optionsOf('app'), tls: true }))
    expect(refusal).toMatch(/^TLS_FAILED .*does not speak TLS/);
  expect(site.logged.join()).toContain('The peer speaks TLS');
});

test.concurrent('replicas that do not trust each other say so', async (context) => {
  const site = await securedBroker(context, { hosts: HOSTS });
  const system = { ...site.settings.system, replicaId: 1 };
  const config = await loadConfig({ ...site.settings, system, tls: await makeCertificate(scratchFolder()) });
  const replica = await Broker.start(config, { httpPort: 0, logger: QUIET });
  context.onTestFinished(() => replica.close());
  await until(() => expect(site.logged.join()).toMatch(/Cannot replicate. .*not trusted.*caFile/));
  expect(replica.readiness().ready).toBe(false);
});

test.concurrent('a broker that is not trusted is sent no password', async (context) => {
  const site = await securedBroker(context, { users: { app: APP }, hosts: ['another.example'] });
  expect(site.logged.join()).toContain('The certificate does not name the host');
  const received = [];
  const server = createServer(site.broker.security.certificates.serverOptions, (socket) =>
    socket
      .on('error', () => {})
      .on('data', (bytes) => {
        received.push(bytes);
        socket.destroy();
      }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  context.onTestFinished(() => void server.close());
  const { port } = server.address();
  await expect(site.connect('app', { port })).rejects.toThrow(/for another host/);
  const tls = { ...site.tls, servername: 'another.example' };
  await expect(site.connect('trusting', { port, tls })).rejects.toMatchObject({ code: 'CONNECTION_LOST' });
  expect(received.map(String)).toEqual([expect.stringContaining('trusting')]);
});

test.concurrent('a reload takes effect on open connections, and a bad one changes nothing', async (context) => {
  const passwordHash = await hashPassword(PASSWORD);
  const users = {
    app: APP,
    leaver: APP,
    changer: { passwordHash, ...APP },
    keeper: { passwordHash, ...APP },
  };
  const site = await securedBroker(context, { users, hosts: HOSTS });
  const { settings } = site;
  const closed = [];
  const [app, , , keeper] = await Promise.all(
    Object.keys(users).map(async (user) =>
      topicOn(await site.connect(user, {}, ({ code }) => closed.push([user, code]))),
    ),
  );
  const waiting = app.fetch([0], { waitMs: 60_000 });

  settings.users.app = { passwordFile: site.passwordFile };
  settings.users.changer = { passwordHash: await hashPassword('new'), ...APP };
  delete settings.users.leaver;
  const renewed = await makeCertificate(scratchFolder());
  const foreign = await makeCertificate(scratchFolder(), ['other.example']);
  const halfCopied = join(site.folder, 'both.pem');
  await writeFile(halfCopied, site.tls.ca + (await readFile(renewed.caFile, 'utf8')).slice(0, 300));
  const faults = [
    [{ tls: foreign }, /the new certificate does not name "127.0.0.1"/],
    [{ tls: { ...settings.tls, caFile: halfCopied } }, /number 2 of 2 is damaged/],
    [{ tls: { ...settings.tls, certFile: renewed.certFile } }, /keyFile is not the key of certFile/],
    [{ tls: { ...settings.tls, caFile: renewed.keyFile } }, /caFile .* does not hold certificates/],
    [{ tls: { certFile: renewed.certFile } }, /needs both certFile and keyFile/],
    [{ tls: undefined }, /turning TLS on or off takes a restart/],
    [{ users: {} }, /no users left/],
    [{ users: { app: { passwordFile: '/absent' } } }, /passwordFile "\/absent" cannot be read/],
    [
      { users: { app: { passwordHash: PASSWORD } } },
      /passwordHash must be what "metaq hash-password" prints.$/,
    ],
    [{ users: { 'metaq-broker': { passwordHash } } }, /the name that brokers go by/],
  ];
  const sound = { ...settings };
  for (const [fault, message] of faults) {
    Object.assign(settings, sound, fault);
    await expect(site.reload()).rejects.toThrow(message);
    await site.connect('leaver');
  }
  expect(closed).toEqual([]);

  Object.assign(settings, sound);
  for (const file of ['certFile', 'keyFile']) await copyFile(renewed[file], settings.tls[file]);
  expect((await site.reload()).changes).toEqual([
    'user "app": publish, subscribe, groups',
    'user "leaver": removed',
    'user "changer": password',
    expect.stringContaining('tls: a certificate that is valid until'),
    'tls: other authorities',
  ]);
  expect((await waiting).reply.partitions).toMatchObject([[0, { code: 'FORBIDDEN' }]]);
  expect(await app.produce(batchOf(['x']))).toMatchObject({ code: 'FORBIDDEN' });
  expect(await keeper.produce(batchOf(['x']))).toBe(0);
  await until(() =>
    expect(closed.sort()).toEqual([
      ['changer', 'UNAUTHENTICATED'],
      ['leaver', 'UNAUTHENTICATED'],
    ]),
  );

  const tls = { ca: await readFile(renewed.caFile) };
  await expect(site.connect('keeper')).rejects.toThrow(/not trusted/);
  await expect(site.connect('changer', { tls })).rejects.toThrow(/password is wrong/);
  await site.connect('changer', { tls, auth: { user: 'changer', password: 'new' } });
  await using admin = await createAdmin({ ...site.broker.security.clientOptions, logger: QUIET });
  expect(await admin.reloadBrokers()).toMatchObject([{ changes: [], problem: null }]);
});

test.concurrent('the first user closes the connections that had named none', async (context) => {
  const site = await securedBroker(context);
  const connection = await site.connect();
  site.settings.users.app = { passwordFile: site.passwordFile };
  await site.reload();
  await until(() => expect(connection.isClosed).toBe(true));
  await site.connect('app');
});

test.concurrent('strangers get little memory and few places, and do not keep a user out', async (context) => {
  const passwordHash = await hashPassword(PASSWORD);
  const site = await securedBroker(context, { users: { app: { passwordHash, ...APP }, other: APP } });
  const announcement = Buffer.alloc(8);
  announcement.writeUInt32LE(5000);
  expect(await site.repliesTo([announcement])).toMatchObject([
    [0, { message: expect.stringContaining('limit is 4096') }],
  ]);

  let evicted = 0;
  for (let count = 0; count < 520; count++) {
    const socket = connect(site.broker.port, '127.0.0.1')
      .on('error', () => {})
      .on('close', () => evicted++)
      .resume();
    context.onTestFinished(() => void socket.destroy());
    await once(socket, 'connect');
  }
  await until(() => expect(evicted).toBeGreaterThanOrEqual(8));

  const refusals = [];
  const guesses = Array.from({ length: 40 }, (_, index) =>
    site
      .connect('', { auth: { user: `user-${index}`, password: 'guess' } })
      .catch(({ code }) => refusals.push(code)),
  );
  await until(() => expect(refusals).toContain('TOO_MANY_LOGINS'));
  await Promise.all(Array.from({ length: 20 }, () => site.connect('app')));
  await Promise.all(guesses);
  expect(refusals).toHaveLength(guesses.length);
  // On a busy machine, a stranger's time can run out before its turn comes.
  const answered = refusals.filter((code) => code !== 'CONNECTION_LOST');
  expect(new Set(answered)).toEqual(new Set(['TOO_MANY_LOGINS', 'UNAUTHENTICATED']));
});

test('a wrong option is refused without being repeated', async () => {
  const wrong = [
    { auth: 'app:hunter2' },
    { auth: { user: 'hunter2' } },
    { auth: ['app', 'hunter2'] },
    { zookeeperAuth: 'hunter2' },
    { tls: 'hunter2' },
    { tls: { ca: 'hunter2' } },
    { tls: { key: 'hunter2' } },
  ];
  for (const options of wrong) {
    const { code, message } = await createProducer({
      zookeeper: process.env.METAQ_LOCAL_ZOOKEEPER,
      ...options,
    }).catch((error) => error);
    expect([code, message]).toEqual(['INVALID_OPTION', expect.not.stringContaining('hunter2')]);
  }
});

test('a certificate that has expired, or is not valid yet, is refused', async (context) => {
  const site = await securedBroker(context, { hosts: HOSTS });
  const reloadAt = (atMs) => {
    const now = vi.spyOn(Date, 'now').mockReturnValue(atMs);
    return site.reload().finally(() => now.mockRestore());
  };
  await expect(reloadAt(+site.broker.security.certificates.expiresAt + 1)).rejects.toThrow('expired on');
  await expect(reloadAt(Date.now() - 3_600_000)).rejects.toThrow('not valid before');
});

test('each authority in a file is trusted, or else the file is refused', async (context) => {
  const site = await securedBroker(context, { hosts: HOSTS });
  const other = await readFile((await makeCertificate(scratchFolder())).caFile, 'utf8');
  const open = (ca) =>
    createProducer({ brokers: [`127.0.0.1:${site.broker.port}`], tls: { ca }, logger: QUIET });
  await (await open(other.trim() + site.tls.ca)).close();
  await expect(open(other + site.tls.ca.slice(0, 300))).rejects.toThrow('number 2 of 2 is damaged');
  await expect(open(site.tls.ca.replaceAll('\n', '\r'))).rejects.toThrow('number 1 of 1 is damaged');
});
