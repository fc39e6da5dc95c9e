import { createHash } from 'node:crypto';
import { appendFile, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { describe, expect, test } from 'vitest';
import { runCommand } from '../support/command.ts';
import { until } from '../support/registry.ts';
import { freshRoot } from '../support/zookeeper.ts';

async function start({ onTestFinished }, options = {}) {
  const cluster = await startCluster({ zookeeper: freshRoot(), ...options });
  onTestFinished(() => cluster.close());
  const producer = await createProducer({ zookeeper: cluster.zookeeper });
  onTestFinished(() => producer.close());
  return { cluster, producer, metaq: (...args) => runCommand([...args, '-z', cluster.zookeeper]) };
}

async function filesIn(folder) {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

async function fingerprint(folder) {
  const digest = async (file) => [
    file,
    createHash('sha1')
      .update(await readFile(file))
      .digest('hex'),
  ];
  return Object.fromEntries(await Promise.all((await filesIn(folder)).map(digest)));
}

describe.concurrent('the admin commands', () => {
  test("create a fixed topic, and show its partitions' numbers", async (context) => {
    const { metaq } = await start(context);
    const { stdout } = await metaq('topics', 'create', 't', '--total-partitions', '3');
    expect(stdout).toMatch(/totalPartitions +3\n.*IN KAFKA\n.* 2\n/s);
  });

  test("print tables and JSON, keep users' text inert, and discard nothing without --execute", async (context) => {
    const { cluster, producer, metaq } = await start(context);
    expect((await metaq('topics', 'create', 't', '-p', '1', '--set', 'retentionBytes=1GB')).stdout).toMatch(
      /retentionBytes +1GB/,
    );
    expect(JSON.parse((await metaq('topics', 'list', '--json')).stdout)).toMatchObject([{ topic: 't' }]);
    await producer.send('t', '\x1b[2Jtwo\nlines', { key: '\u202ek' });
    const [browsed, reset, dry, wrong] = await Promise.all([
      metaq('topics', 'browse', 't', '--from', '1h'),
      metaq('groups', 'reset', 'g', '--topic', 't', '--to', '24h', '--execute'),
      metaq('topics', 'delete', 't'),
      metaq('groups', 'describe', 'nobody'),
    ]);
    expect(browsed.stdout).toContain('\\u202ek  \\u001b[2Jtwo\\u000alines');
    expect(reset.stdout).toContain('Reset group "g"');
    expect(dry.stdout).toMatch(/would delete topic "t", with 1 message .*--execute/);
    expect(wrong).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringContaining('There is no group'),
    });

    const [groups, brokers] = await Promise.all([metaq('groups', '--json'), metaq('brokers')]);
    expect(JSON.parse(groups.stdout)).toMatchObject([{ group: 'g', lag: 1 }]);
    expect(brokers.stdout).toMatch(/leader +yes +1 of 1/);
    expect(brokers.stdout).toContain(` 127.0.0.1:${cluster.brokers[0].kafkaPort} `);
  });

  test('reload takes topics at once, names what needs a restart, and ignores a bad file', async (context) => {
    const { cluster, producer, metaq } = await start(context, { replicas: 2 });
    const leader = await cluster.leader();
    const original = await readFile(leader.configFile, 'utf8');
    await appendFile(leader.configFile, '\n[topic=t]\nnumPartitions=3\n');
    process.kill(leader.pid, 'SIGHUP');
    await until(() => expect(leader.log).toContain('have been reloaded'));
    expect(await producer.partitions('t')).toHaveLength(3);

    await writeFile(leader.configFile, `${original}\n[topic=t]\nnumPartitions=5\nnumPartition=1\n`);
    const bad = await metaq('brokers', 'reload');
    expect(bad.status).toBe(1);
    expect(bad.stdout).toMatch(/not reloaded.*numPartition/);
    expect(bad.stdout).toMatch(/replica \d: reloaded/);
    expect(await producer.partitions('t')).toHaveLength(3);

    const resized = original.replace('[system]', '[system]\nmaxMessageSize=1MB');
    await writeFile(leader.configFile, `${resized}\n[topic=t]\nnumPartitions=4\n`);
    expect(
      JSON.parse((await metaq('brokers', 'reload', '0', '--json')).stdout)[leader.replicaId],
    ).toMatchObject({
      changes: ['topic "t": numPartitions'],
      needsRestart: ['maxMessageSize'],
    });
    await until(async () => expect(await producer.partitions('t')).toHaveLength(4));
  });

  test('verify reads the journal too, finds damage with its offsets, and changes nothing', async (context) => {
    const { cluster, producer } = await start(context);
    const [broker] = cluster.brokers;
    const verify = async () => {
      const before = await fingerprint(broker.dataFolder);
      const { status, stdout } = await runCommand(['verify', broker.dataFolder, '--json']);
      expect(await fingerprint(broker.dataFolder)).toEqual(before);
      return { status, ...JSON.parse(stdout) };
    };
    expect((await runCommand(['verify', broker.dataFolder])).stderr).toContain('A broker is running');
    for (const value of ['first', 'second', 'third']) await producer.send('t', value, { partition: '0-0' });
    await broker.kill();
    const crashed = await verify();
    expect(crashed).toMatchObject({ status: 0, ok: true });
    expect(crashed.logs[0]).toMatchObject({ topic: 't', messages: 3 });

    await broker.restart();
    await broker.stop();
    const segment = (await filesIn(broker.dataFolder)).find((file) => file.endsWith('.log'));
    const bytes = await readFile(segment);
    bytes[bytes.indexOf('second')] ^= 1;
    await writeFile(segment, bytes);
    const damaged = await verify();
    expect(damaged).toMatchObject({ status: 1, ok: false });
    expect(damaged.logs[0]).toMatchObject({ messages: 2, damage: [{ fromOffset: 1, toOffset: 2 }] });

    await rm(segment);
    expect((await verify()).logs[0].damage).toEqual([{ fromOffset: 0, toOffset: 3 }]);
  });
});
