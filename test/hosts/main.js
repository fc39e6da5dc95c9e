/** Restarts each replica of a secured set in turn, under load. scripts/hosts.js runs it in namespaces of its own. */
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createAdmin, createConsumer, createProducer } from '../../dist/index.js';
import { startCluster } from '../../dist/testing.js';
import { ROOT } from '../../scripts/run.js';
import { BRIDGE_ADDRESS, Network } from './network.js';
import { SETUPS, ZOOKEEPER_NAMES } from './setups.js';

const TOPIC = 'invoices';
const SENDERS = 64;
const PATIENCE_MS = 60_000;

const folder = mkdtempSync(join(tmpdir(), 'metaq-hosts-'));
process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
process.env.TMPDIR = folder;
const launcher = `#!/bin/sh\nexec '${process.execPath}' '${join(ROOT, 'dist/cli.js')}' "$@"\n`;
writeFileSync(join(folder, 'metaq'), launcher, { mode: 0o755 });
process.env.PATH = `${folder}:${process.env.PATH}`;

const network = new Network(folder, ZOOKEEPER_NAMES);
const local = await startCluster({ brokers: 0 });
const [zookeeperHost, zookeeperPort] = local.zookeeper.split(':');
createServer({ noDelay: true }, (socket) =>
  pipeline(socket, connect(Number(zookeeperPort), zookeeperHost).setNoDelay(), socket, () => {}),
).listen(2181, BRIDGE_ADDRESS);

for (const [name, setUp] of Object.entries(SETUPS)) {
  mkdirSync(join(folder, name));
  const { sent, longestMs } = await rollingRestart(await setUp(network, join(folder, name)));
  console.log(
    `${name}: ${sent} sends, none failed, each stored once and in order. The longest took ${longestMs} ms.`,
  );
}
await local.close();
process.exit();

async function rollingRestart({ replicas, sender, operator }) {
  await Promise.all(replicas.map(start));
  await assert.rejects(sendOnce({ ...sender, tls: undefined }), { code: 'TLS_FAILED' });
  await assert.rejects(sendOnce({ ...sender, auth: undefined }), { code: 'UNAUTHENTICATED' });

  for (const replica of replicas) await publishOverHttp(replica, operator);

  const load = await startLoad(sender);
  const admin = await createAdmin(operator);
  // Always the leader, if it has not had its turn: that is the hardest order.
  for (const waiting = new Set(replicas); waiting.size > 0; ) {
    await load.flows();
    const [broker] = await admin.brokers();
    assert.equal(broker.copiesInSync, replicas.length);
    const leader = replicas[broker.replicas.find(({ leads }) => leads).replicaId];
    const replica = waiting.has(leader) ? leader : [...waiting][0];
    waiting.delete(replica);
    await stop(replica);
    await load.flows();
    await start(replica);
  }
  for (const replica of replicas) await reload(replica);
  await load.flows();
  const { counts, longestMs } = await load.stop();
  await readBack(operator, counts);
  await admin.close();
  await Promise.all(replicas.map(stop));
  return { sent: counts.reduce((sum, count) => sum + count), longestMs: Math.round(longestMs) };
}

async function start(replica) {
  replica.log = '';
  replica.child = replica.host.start(replica.cwd, replica.command, { stdio: ['ignore', 'ignore', 'pipe'] });
  replica.child.stderr.on('data', (text) => (replica.log += text));
  for (const url of replica.probes) {
    const probe = () =>
      promisify(execFile)('curl', ['--fail', '--insecure', '--noproxy', '*', url]).catch(() => {});
    await until(probe, () => `${url} does not answer. The log:\n${replica.log}`);
  }
}

async function stop({ child, log }) {
  child.kill('SIGTERM');
  assert.deepEqual(await once(child, 'exit'), [0, null], log);
}

async function reload(replica) {
  const { host, cwd, child, reloads } = replica;
  for (const command of reloads) {
    const run = host.start(cwd, ['sh', '-c', command], { env: { ...process.env, MAINPID: child.pid } });
    assert.deepEqual(await once(run, 'exit'), [0, null], command);
  }
  if (reloads.length > 0)
    await until(
      () => /reloaded/i.test(replica.log),
      () => replica.log,
    );
}

async function sendOnce(options) {
  const producer = await createProducer(options);
  await producer.send(TOPIC, 'from a stranger').finally(() => producer.close());
}

/** The broker passes it on with a client of its own, which must reach the leader from that host. */
async function publishOverHttp({ host }, { auth }) {
  const url = `https://${host.name}:8120/v1/topics/over-http/messages`;
  const login = ['--insecure', '--noproxy', '*', '--user', `${auth.user}:${auth.password}`];
  await promisify(execFile)('curl', ['--fail', ...login, '--json', '{"messages": [{"value": 1}]}', url]);
}

/** Each sender has a key, and counts under it. A send that fails ends the process. */
async function startLoad(options) {
  const producer = await createProducer(options);
  const counts = Array(SENDERS).fill(0);
  let longestMs = 0;
  let isStopped = false;
  const senders = counts.map(async (_, index) => {
    for (; !isStopped; counts[index]++) {
      const startMs = performance.now();
      await producer.send(TOPIC, counts[index], { key: `${index}` });
      if (counts[index] > 0) longestMs = Math.max(longestMs, performance.now() - startMs);
    }
  });
  return {
    flows() {
      const target = counts[0] + 50;
      return until(
        () => counts[0] > target,
        () => 'The sends have stalled.',
      );
    },
    async stop() {
      isStopped = true;
      await Promise.all(senders);
      await producer.close();
      return { counts, longestMs };
    },
  };
}

async function readBack(options, counts) {
  const consumer = await createConsumer({ ...options, group: 'check' });
  const values = counts.map(() => []);
  await consumer.subscribe(TOPIC, ({ key, value }) => void values[key].push(value));
  await until(
    () => counts.every((count, key) => values[key].length >= count),
    () => 'Messages are missing.',
  );
  await consumer.close();
  assert.deepEqual(
    values,
    counts.map((count) => [...Array(count).keys()]),
  );
}

async function until(holds, complaint) {
  for (const deadlineMs = performance.now() + PATIENCE_MS; !(await holds()); await sleep(100))
    if (performance.now() > deadlineMs) assert.fail(complaint());
}
