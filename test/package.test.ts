import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { beforeAll, describe, expect, test } from 'vitest';
import { CHECKOUT, scratchFolder } from './support/command.ts';

const INSTALL_TIMEOUT_MS = 400_000;
const folder = scratchFolder();
const repository = join(folder, 'repository');

// What `npm test` puts in the environment would point npm back at the checkout.
const env = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(npm_(package|lifecycle|config_(local_)?prefix)|GIT_)/.test(name),
  ),
);
env.PATH = [
  join(folder, 'no-compiler'),
  ...env.PATH.split(delimiter).filter((path) => !path.startsWith(CHECKOUT)),
].join(delimiter);
Object.assign(env, {
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
  npm_config_fund: 'false',
});

async function run(cwd, command, ...args) {
  try {
    return (await promisify(execFile)(command, args, { cwd, env })).stdout;
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}`);
  }
}

/** A repository of the working tree as it is now, and a PATH on which every compiler fails. */
beforeAll(async () => {
  mkdirSync(join(folder, 'no-compiler'));
  for (const tool of ['cc', 'c++', 'gcc', 'g++', 'clang', 'clang++', 'make']) {
    writeFileSync(join(folder, 'no-compiler', tool), '#!/bin/sh\nexit 127\n', { mode: 0o755 });
  }
  const files = (await run(CHECKOUT, 'git', 'ls-files', '-zco', '--exclude-standard')).split('\0');
  for (const file of files.filter((file) => file && existsSync(join(CHECKOUT, file)))) {
    cpSync(join(CHECKOUT, file), join(repository, file));
  }
  await run(repository, 'git', 'init');
  await run(repository, 'git', 'add', '.');
  const settings = ['user.name=test', 'user.email=test@localhost', 'commit.gpgSign=false'];
  await run(repository, 'git', ...settings.flatMap((setting) => ['-c', setting]), 'commit', '-m', 'Test');
});

const SOURCES = {
  'the tarball': async () => {
    await run(repository, 'npm', 'ci', '--ignore-scripts', '--include=dev');
    await run(repository, 'npm', 'pack');
    return join(
      repository,
      readdirSync(repository).find((file) => file.endsWith('.tgz')),
    );
  },
  'a git URL': async () => `git+${pathToFileURL(repository)}`,
};

const ROUND_TRIP = `
  (async () => {
    const cluster = await startCluster();
    const producer = await createProducer({ zookeeper: cluster.zookeeper });
    const consumer = await createConsumer({ zookeeper: cluster.zookeeper });
    await producer.send('orders', { total: 12 });
    await new Promise((done) => consumer.subscribe('orders', (message) => done(console.log(message.value.total))));
    await Promise.all([producer.close(), consumer.close()]);
    await cluster.close();
    await startBroker({}).catch((error) => console.log(error instanceof MetaqError));
  })();`;

const IMPORTS = `
  import { MetaqError } from 'metaq';
  import { startBroker } from 'metaq/broker';
  import { createConsumer } from 'metaq/consumer';
  import { createProducer } from 'metaq/producer';
  import { startCluster } from 'metaq/testing';`;

const TYPED = `${IMPORTS}
  export async function use(): Promise<number[]> {
    const consumer = await createConsumer({ group: 'g' });
    await consumer.subscribe<{ total: number }>('orders', (message) => message.value.total.toFixed());
    const producer = await createProducer({ zookeeper: process.env.METAQ_ZOOKEEPER });
    await consumer.subscribe('in', ({ value, key, tag }) => producer.send('out', value, { key, tag }));
    // @ts-expect-error
    await createProducer({ selector: 'random' });
    // @ts-expect-error
    await startCluster({ brokers: 'two' });
    // @ts-expect-error
    new MetaqError('NO_SUCH_CODE', '');
    return [(await startBroker({ system: { brokerId: 0 } })).port];
  }`;

describe.each(Object.keys(SOURCES))('installed from %s', (source) => {
  const app = scratchFolder();
  const node = (...args) => run(app, process.execPath, ...args);

  beforeAll(async () => {
    writeFileSync(join(app, 'package.json'), '{ "private": true }');
    await run(app, 'npm', 'install', await SOURCES[source](), '@types/node@20');
  }, INSTALL_TIMEOUT_MS);

  test.concurrent('the command reads the shipped server.ini', async () => {
    const args = ['config', 'check', 'node_modules/metaq/conf/server.ini', '--json'];
    expect(JSON.parse(await run(app, 'node_modules/.bin/metaq', ...args)).system.brokerId).toBe(0);
    expect(existsSync(join(app, 'node_modules/metaq/dist/install-zookeeper.js'))).toBe(false);
  });

  const requires = IMPORTS.replace(/import (.*) from (.*);/g, 'const $1 = require($2);');
  test.concurrent.each([
    ['import', IMPORTS, ['--input-type=module']],
    ['require', requires, []],
    ['a require that takes only CommonJS', requires, ['--no-experimental-require-module']],
  ])('a message makes the round trip by %s', async (_, header, flags) => {
    expect(await node(...flags, '-e', header + ROUND_TRIP)).toBe('12\ntrue\n');
  });

  test.concurrent('the clients load no server code', async () => {
    const script = "require('metaq'); console.log(Object.keys(require.cache).join('\\n'))";
    const loaded = await node('--no-experimental-require-module', '-e', script);
    expect(loaded).toContain('node-zookeeper-client');
    expect(loaded).not.toMatch(
      /fastify|pino|zod|croner|fs-native-extensions|testcontainers|lz4|opentelemetry/,
    );
  });

  test.concurrent('the types hold, for ES modules and for CommonJS', async () => {
    for (const file of ['use.mts', 'use.cts']) writeFileSync(join(app, file), TYPED);
    const tsc = join(CHECKOUT, 'node_modules/typescript/bin/tsc');
    const flags = [
      '--noEmit',
      '--strict',
      '--exactOptionalPropertyTypes',
      '--module',
      'node16',
      '--target',
      'es2022',
      '--types',
      'node',
    ];
    expect(await node(tsc, ...flags, 'use.mts', 'use.cts')).toBe('');
  });
});

describe('the lockfile', () => {
  const { packages } = JSON.parse(readFileSync(join(CHECKOUT, 'package-lock.json'), 'utf8'));

  test('names no registry', () => {
    expect(Object.values(packages).filter(({ resolved, link }) => resolved && !link)).toEqual([]);
  });

  test("has every platform's binaries", () => {
    const locked = new Set(Object.keys(packages).map((path) => path.split('node_modules/').at(-1)));
    const optional = Object.values(packages).flatMap((entry) =>
      Object.keys(entry.optionalDependencies ?? {}),
    );
    expect(optional).toContain('@node-rs/crc32-darwin-arm64');
    expect(optional.filter((name) => !locked.has(name))).toEqual([]);
  });
});
