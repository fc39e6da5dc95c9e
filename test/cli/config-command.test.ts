import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { runCommand, scratchFolder } from '../support/command.ts';

function check(content, ...flags) {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, 'server.ini'), content);
  return runCommand(['config', 'check', 'server.ini', ...flags], { cwd });
}

const FILE = '[system]\nbrokerId=5\nmaxSegmentSize=2MB\nstat=true\n[topic=bills]\n';

test.concurrent('config check --json prints the settings in effect', async () => {
  const { status, stdout, stderr } = await check(FILE, '--json', '--set', 'numPartitions=3');
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(JSON.parse(stdout)).toMatchObject({
    system: { brokerId: 5, maxSegmentSize: 2 ** 21 },
    zookeeper: { 'zk.zkRoot': '/' },
    topics: { bills: { numPartitions: 3 } },
    ignored: ['stat'],
  });
});

test.concurrent('config check prints a file that means the same', async () => {
  const [settings, ignored] = (await check(FILE)).stdout.split('\n\n; ');
  expect(ignored).toBe('These have no effect: stat\n');
  expect((await check(settings)).stdout).toBe(`${settings}\n`);
});

test.concurrent('config check refuses a bad file in one sentence', async () => {
  expect(await check(`${FILE}deletePolcy=delete,1`)).toMatchObject({
    status: 1,
    stdout: '',
    stderr: 'metaq: server.ini, line 6: [topic=NAME] has no key "deletePolcy". Did you mean deletePolicy?\n',
  });
});

test.concurrent('config check says when a broker would refuse a valid file', async () => {
  const { status, stderr } = await check(FILE, '--set', 'bindAddress=0.0.0.0');
  expect(status).toBe(0);
  expect(stderr).toContain('a broker would refuse it');
});
