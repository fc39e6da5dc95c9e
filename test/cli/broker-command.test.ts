import { once } from 'node:events';
import { copyFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { startBroker } from '@metaq/server';
import { expect, onTestFinished, test } from 'vitest';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { CHECKOUT, runCommand, scratchFolder, startCommand } from '../support/command.ts';
import { freshRoot } from '../support/zookeeper.ts';

const ANY_PORTS = ['--set', 'serverPort=0', '--set', 'dashboardHttpPort=0'];

/** A folder with the shipped server.ini, and a way to start brokers from it in one registry. */
function site(zookeeper = freshRoot()) {
  const cwd = scratchFolder();
  copyFileSync(join(CHECKOUT, 'conf/server.ini'), join(cwd, 'server.ini'));
  const start = (...flags) =>
    startCommand(['broker', '-c', 'server.ini', '--set', `zk.zkConnect=${zookeeper}`, ...flags], { cwd });
  return { cwd, zookeeper, start };
}

async function ready(broker) {
  return JSON.parse((await broker.shows(/^.*The broker has started.*$/m))[0]);
}

async function probe(httpPort, path) {
  const reply = await fetch(`http://127.0.0.1:${httpPort}${path}`);
  return { status: reply.status, body: await reply.json() };
}

async function heldPort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  return { port: server.address().port, release: () => once(server.close(), 'close') };
}

test.concurrent('two brokers start from one file with only brokerId changed, and stop on a signal', async () => {
  const { start } = site();
  const brokers = [start('--set', 'stat=true'), start('--set', 'brokerId=1')];
  const started = await Promise.all(brokers.map(ready));
  expect(new Set(started.flatMap(({ port, httpPort }) => [port, httpPort])).size).toBe(4);
  for (const { httpPort } of started) {
    expect(await probe(httpPort, '/readyz')).toEqual({ status: 200, body: { ready: true } });
  }

  brokers[0].child.kill('SIGTERM');
  brokers[1].child.kill('SIGINT');
  const ends = await Promise.all(brokers.map(({ ended }) => ended));
  expect(ends).toMatchObject([
    { status: 0, stdout: '', stderr: expect.stringContaining('"keys":["stat"]') },
    { status: 0, stdout: '' },
  ]);
});

test.concurrent('without a file, it says how to name one', async () => {
  const refusal = { status: 1, stderr: expect.stringContaining('Name a file with -c') };
  expect(await runCommand(['broker'], { cwd: scratchFolder() })).toMatchObject(refusal);
});

test.concurrent('an emptied data folder needs --accept-data-loss', async () => {
  const { cwd, zookeeper, start } = site();
  const first = start(...ANY_PORTS);
  await ready(first);
  expect((await runCommand(['produce', 'a', '-z', zookeeper], { input: 'one' })).status).toBe(0);
  first.child.kill();
  await first.ended;
  rmSync(join(cwd, 'data'), { recursive: true });

  expect(await start(...ANY_PORTS).ended).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/^metaq: .*--accept-data-loss/m),
  });
  await ready(start(...ANY_PORTS, '--accept-data-loss'));
});

test.concurrent.each(['serverPort', 'dashboardHttpPort'])('a %s that is taken is named', async (key) => {
  const { port, release } = await heldPort();
  const { status, stderr } = await site().start(...ANY_PORTS, '--set', `${key}=${port}`).ended;
  await release();
  expect(status).toBe(1);
  expect(stderr).toMatch(new RegExp(`^metaq: .*port ${port} .*in use.* another ${key}\\.\n$`));
});

test('while it waits for ZooKeeper, a broker is healthy but not ready, and can be stopped', async () => {
  const silent = createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  onTestFinished(() => silent.close());
  await once(silent, 'listening');
  const port = await reservePort();
  const broker = site(`127.0.0.1:${silent.address().port}`).start('--set', `dashboardHttpPort=${port}`);
  await once(silent, 'connection');

  expect(await probe(port, '/healthz')).toEqual({ status: 200, body: { ok: true } });
  expect(await probe(port, '/readyz')).toEqual({
    status: 503,
    body: { ready: false, reason: 'The broker is starting.' },
  });
  broker.child.kill();
  expect((await broker.ended).status).toBe(0);
});

test.concurrent('startBroker takes an object, and frees its ports when it closes', async () => {
  const [serverPort, dashboardHttpPort] = [await reservePort(), await reservePort()];
  const settings = {
    system: { brokerId: 3, serverPort: 0, dashboardHttpPort: 0, dataPath: scratchFolder() },
    zookeeper: { 'zk.zkConnect': freshRoot() },
  };
  await expect(startBroker(settings, { overides: {} })).rejects.toThrow('overrides');
  const overrides = { serverPort, dashboardHttpPort };
  const broker = await startBroker(settings, { logLevel: 'error', overrides });
  expect((await probe(broker.httpPort, '/readyz')).status).toBe(200);
  await broker.close();
  await broker.closed;

  await using again = await startBroker(settings, { logLevel: 'error', overrides });
  expect(again).toMatchObject({ brokerId: 3, port: serverPort, httpPort: dashboardHttpPort });
});

test.concurrent('dev shows its demo, prints commands that work, and keeps messages over a restart', async () => {
  const cwd = scratchFolder();
  const { METAQ_LOCAL_ZOOKEEPER: _shared, ...env } = { ...process.env, METAQ_ZOOKEEPER: 'never.invalid' };
  const hint = async (dev, name) =>
    (await dev.shows(new RegExp(`node .*cli\\.js'? (${name} .*)`)))[1].split(' ');

  const anyPorts = ['--port', '0', '--broker-port', '0', '--kafka-port', '0', '--http-port', '0'];
  const first = startCommand(['dev', '--demo', ...anyPorts], { cwd, env });
  expect((await runCommand(await hint(first, 'produce'), { input: 'kept' })).status).toBe(0);
  const third = startCommand(await hint(first, 'broker'), { cwd });
  expect(await ready(third)).toMatchObject({ brokerId: 2 });
  third.child.kill();
  await third.ended;
  const [, dashboard] = await first.shows(/The dashboard is at (\S+)\n/);
  expect(await (await fetch(dashboard)).text()).toContain('<title>metaq</title>');
  const twin = await runCommand(['dev', ...anyPorts], { cwd, env });
  expect(twin).toMatchObject({ status: 1, stderr: expect.stringContaining('Another local cluster') });

  first.child.kill('SIGINT');
  const { status, stdout, stderr } = await first.ended;
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(stdout.match(/consumer A got/g)).toHaveLength(4);
  expect(stdout.match(/consumer B got/g)).toHaveLength(4);

  const second = startCommand(['dev', ...anyPorts], { cwd, env });
  expect((await runCommand([...(await hint(second, 'consume')), '--max', '1'])).stdout).toBe('kept\n');
  second.child.kill();
  expect((await second.ended).status).toBe(0);
});
