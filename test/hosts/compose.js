/**
 * Runs the brokers of a compose file as Docker would wire them: each in a network namespace of its own, known by its
 * service's name, with its published ports on this process's loopback. test/deployment/compose.test.ts starts it in new namespaces.
 *
 * One real ZooKeeper, which is reached through a Unix socket, stands in for all the ZooKeeper services.
 */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import { createAdmin } from '../../dist/index.js';
import { ROOT } from '../../scripts/run.js';
import { BRIDGE_ADDRESS, Network } from './network.js';

// However the test ends, this process then does, and with it all others in its namespaces.
process.stdin.resume().on('end', () => process.exit(1));

const [file, folder, zookeeperSocket, root] = process.argv.slice(2);
const read = (name) => readFileSync(join(ROOT, name), 'utf8');
const instruction = (name) =>
  read('Dockerfile')
    .match(new RegExp(`(?<=^${name} ).*`, 'gm'))
    .at(-1);

const services = Object.entries(parse(read(file), { merge: true }).services);
const zookeepers = services.filter(([, { image }]) => image);
const network = new Network(
  folder,
  zookeepers.map(([name]) => name),
);
relay({ host: BRIDGE_ADDRESS, port: 2181 }, { path: zookeeperSocket });
const zookeeperPorts = zookeepers.map(([, { ports }]) => publish(ports, BRIDGE_ADDRESS)[2181]);
const brokers = [];
for (const [name, service] of services) if (service.build) brokers.push(await start(name, service));
// A service's name leads nowhere on the host.
writeFileSync(join(folder, 'host-names'), '127.0.0.1 localhost\n');
network.useNames('host-names');
for (const { httpPort } of brokers) while (!(await isReady(httpPort))) await sleep(200);

const zookeeper = zookeeperPorts.map((port) => `127.0.0.1:${port}`) + root;
const admin = await createAdmin({ zookeeper, sessionTimeoutMs: 20_000 });
await admin.createTopic('orders');
const partitions = (await admin.describeTopic('orders')).partitions.map(({ partition }) => partition);

for (const { name, httpPort } of brokers) {
  const call = async (path, body) => {
    const post = body && { method: 'POST', headers: { 'content-type': 'application/json' } };
    const reply = await fetch(`http://127.0.0.1:${httpPort}${path}`, { ...post, body: JSON.stringify(body) });
    assert.equal(reply.status, 200, `${name} ${path}: ${await reply.clone().text()}`);
    return reply.json();
  };
  const messages = partitions.map((partition) => ({ partition, value: name }));
  await call(`/v1/topics/orders/messages`, { messages });
  for (const waiting = new Set(partitions); waiting.size > 0; ) {
    const received = await call(`/v1/groups/${name}/receive`, { topic: 'orders', maxMessages: 100 });
    for (const { partition } of received.messages) waiting.delete(partition);
  }
  assertAllAnswered(await call('/v1/brokers/reload', {}));
}
assertAllAnswered(await admin.reloadBrokers());
console.log(`${brokers.length} processes served ${partitions.length} partitions.`);
process.exit();

function isReady(httpPort) {
  // In Node 20, the first fetch of a process never settles if its connection is closed at once.
  return fetch(`http://127.0.0.1:${httpPort}/readyz`, { signal: AbortSignal.timeout(2000) }).then(
    ({ ok }) => ok,
    () => false,
  );
}

/** A reload is sent to every replica, whether it leads or not. */
function assertAllAnswered(reloads) {
  assert.deepEqual(
    Object.values(reloads)
      .flat()
      .map(({ problem }) => problem),
    brokers.map(() => null),
  );
}

async function start(name, { entrypoint = JSON.parse(instruction('ENTRYPOINT')), command, ports }) {
  const host = await network.addHost(name);
  copyFileSync(join(ROOT, 'conf/server.ini'), join(host.folder, 'etc/metaq/server.ini'));
  const [, ...args] = [
    ...entrypoint,
    ...command,
    `--set=zk.zkRoot=${root}`,
    '--set=zk.zkSessionTimeoutMs=20000',
  ];
  const program = [process.execPath, join(ROOT, 'dist/cli.js'), ...args];
  const child = host.start(instruction('WORKDIR'), program, { stdio: ['ignore', 'ignore', 'inherit'] });
  void once(child, 'exit').then(() => assert.fail(`${name} has stopped.`));
  return { name, httpPort: publish(ports, host.address)[8120] };
}

/** Gives the published ports, by the container's. */
function publish(mappings, address) {
  const published = {};
  for (const [host, outer, inner] of mappings.map((mapping) => mapping.split(':'))) {
    relay({ host, port: Number(outer) }, { host: address, port: Number(inner) });
    published[inner] = outer;
  }
  return published;
}

function relay(from, to) {
  const forward = (socket) => pipeline(socket, connect({ ...to, noDelay: true }), socket, () => {});
  createServer({ noDelay: true }, forward).listen(from);
}
