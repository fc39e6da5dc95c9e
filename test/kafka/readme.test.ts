import { join } from 'node:path';
import { expect, test } from 'vitest';
import { CHECKOUT, scratchFolder, startProgram } from '../support/command.ts';
import { readPage } from '../support/manual.ts';
import { runProgram } from '../support/program.ts';

test("the README's kcat sample works against npm start", async () => {
  const anyPorts = ['--port', '0', '--broker-port', '0', '--kafka-port', '0', '--http-port', '0'];
  const start = startProgram(join(CHECKOUT, 'scripts/start.js'), anyPorts, { cwd: scratchFolder() });
  const [, METAQ_ZOOKEEPER] = await start.shows(/^ZooKeeper +(\S+)\n/m);
  const [, bootstrap] = await start.shows(/kcat -b (\S+) /);

  const { code } = readPage('README.md').samples.find((sample) => sample.code.includes('kcat'));
  const env = { METAQ_ZOOKEEPER };
  const script = code.replaceAll('127.0.0.1:9092', bootstrap);
  expect(await runProgram(['sh', '-ec', script], { cwd: CHECKOUT, env })).toBe('hello\nhello\n');

  start.child.kill();
  expect((await start.ended).status).toBe(0);
});
