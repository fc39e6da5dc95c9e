import { execFile } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { type Cluster, startCluster } from '@metaq/testing';
import { nodeFileTrace } from '@vercel/nft';
import { build } from 'esbuild';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { CHECKOUT, scratchFolder } from '../support/command.ts';
import { openProducer } from '../support/producers.ts';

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

/** Ends the programs of tests that have timed out. */
const ending = new AbortController();
setMaxListeners(0, ending.signal);
afterAll(() => ending.abort());

async function run(cwd, command, ...args) {
  return (await runWith({}, cwd, command, ...args)).stdout;
}

async function runWith(variables, cwd, command, ...args) {
  try {
    return await promisify(execFile)(command, args, {
      cwd,
      env: { ...env, ...variables },
      signal: ending.signal,
    });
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

let packing: Promise<void> | undefined;

async function tarballOf(name) {
  packing ??= (async () => {
    await run(repository, 'npm', 'ci', '--ignore-scripts', '--include=dev');
    await Promise.all(['.', './client'].map((path) => run(repository, 'npm', 'pack', path)));
  })();
  await packing;
  return join(repository, `${name}-${manifestOf('.').version}.tgz`);
}

function manifestOf(path) {
  return JSON.parse(readFileSync(join(CHECKOUT, path, 'package.json'), 'utf8'));
}

const apps = new Map();

/** The folder of a project that has installed `source`. */
function appWith(source) {
  const install = async (app) => {
    cpSync(join(CHECKOUT, 'test/user-project'), app, { recursive: true });
    writeFileSync(
      join(app, 'package.json'),
      '{ "private": true, "devDependencies": { "@types/node": "20" } }',
    );
    await run(app, 'npm', 'install', '--include=dev', source);
    return app;
  };
  if (!apps.has(source)) apps.set(source, install(join(folder, `app-${apps.size}`)));
  return apps.get(source);
}

/** What a project runs with, the package itself included. */
function installedIn(app) {
  const { packages } = JSON.parse(readFileSync(join(app, 'node_modules/.package-lock.json'), 'utf8'));
  return Object.keys(packages).filter((path) => !packages[path].dev);
}

const SOURCES = {
  'the tarball': () => tarballOf('metaq'),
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
    await producer.send('out', 1, { key: 42, tag: null, headers: { requestId: undefined, tries: 1 } });
    const send = (...args: Parameters<typeof producer.send>) => producer.send(...args);
    const sendBatch = (...args: Parameters<typeof producer.sendBatch>) => producer.sendBatch(...args);
    const sent: Awaited<ReturnType<typeof producer.send>> = await send('out', 1);
    console.log(sent.offset, (await sendBatch('out', [{ value: 1 }]))[0].offset);
    // @ts-expect-error
    (await producer.send('out', 1, { delayMs: 5 })).offset;
    // @ts-expect-error
    await createProducer({ selector: 'random' });
    // @ts-expect-error
    await startCluster({ brokers: 'two' });
    // @ts-expect-error
    new MetaqError('NO_SUCH_CODE', '');
    return [(await startBroker({ system: { brokerId: 0 } })).port];
  }`;

describe.each(Object.keys(SOURCES))('installed from %s', (source) => {
  let app: string;
  const node = (...args) => run(app, process.execPath, ...args);

  beforeAll(async () => {
    app = await appWith(await SOURCES[source]());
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

describe("in a user's project", () => {
  const tool = (name) => join(CHECKOUT, 'node_modules/.bin', name);
  let app: string;
  let clientApp: string;
  let cluster: Cluster;
  const node = async (cwd, ...args) =>
    (await runWith({ METAQ_ZOOKEEPER: cluster.zookeeper }, cwd, process.execPath, ...args)).stdout;

  beforeAll(async () => {
    [app, clientApp, cluster] = await Promise.all([
      tarballOf('metaq').then(appWith),
      tarballOf('metaq-client').then(appWith),
      startCluster(),
    ]);
    return () => cluster.close();
  }, INSTALL_TIMEOUT_MS);

  test('metaq installs at most 120 packages, and metaq-client at most 20', () => {
    expect(installedIn(app)).toContain('node_modules/fastify');
    expect(installedIn(app).length).toBeLessThanOrEqual(120);
    expect(installedIn(clientApp)).toContain('node_modules/msgpackr');
    expect(installedIn(clientApp).length).toBeLessThanOrEqual(20);
  });

  test("metaq-client has metaq's version, its ranges and its clients", async () => {
    const { version, engines, dependencies, exports } = manifestOf('client');
    expect(manifestOf('.')).toMatchObject({ version, engines, dependencies, exports });
    const list = (name) => [
      '--no-experimental-require-module',
      '-p',
      `Object.keys(require('${name}')).join()`,
    ];
    expect(await node(clientApp, ...list('metaq-client'))).toBe(await node(app, ...list('metaq')));
  });

  test('metaq-client sends, receives and administers, and names what a file of offsets needs', async () => {
    const script = `
      import { createAdmin, createConsumer, createProducer, fileOffsetStore } from 'metaq-client';
      const options = { sessionTimeoutMs: 20_000 };
      const producer = await createProducer({ ...options, compression: 'lz4' });
      const [consumer, admin] = await Promise.all([createConsumer(options), createAdmin(options)]);
      await producer.send('small', 'x'.repeat(1000));
      await new Promise((done) => consumer.subscribe('small', ({ value }) => done(console.log(value.length))));
      console.log((await admin.browse('small')).messages.length);
      await fileOffsetStore('offsets.json').claim('g', 't', '0-0', 1).catch(({ message }) => console.log(message));
      await Promise.all([producer.close(), consumer.close(), admin.close()]);`;
    expect(await node(clientApp, '--input-type=module', '-e', script)).toMatch(
      /^1000\n1\n.*npm install fs-native-extensions/,
    );
  });

  test('metaq dev names testcontainers when it needs Docker', async () => {
    const dev = runWith(
      { METAQ_LOCAL_ZOOKEEPER: 'docker' },
      app,
      'node_modules/.bin/metaq',
      'dev',
      '--port',
      '0',
    );
    await expect(dev).rejects.toThrow('npm install --save-dev testcontainers');
  });

  test('a cluster starts where the system says that it is Alpine', async () => {
    const variables = { NODE_OPTIONS: `--require ${JSON.stringify(join(app, 'as-on-alpine.cjs'))}` };
    const { stdout } = await runWith(
      variables,
      app,
      process.execPath,
      '--input-type=module',
      '-e',
      IMPORTS + ROUND_TRIP,
    );
    expect(stdout).toBe('12\ntrue\n');
  });

  test.concurrent.each(['node', 'jsdom'])(
    'the clients work under Jest in %s, and leave no handle open',
    async (environment) => {
      const flags = [
        '--env',
        environment,
        '--testTimeout=150000',
        '--detectOpenHandles',
        '--no-cache',
        '--silent',
        '--json',
      ];
      const result = JSON.parse(await run(app, tool('jest'), '--testRegex=jest.spec.cjs', ...flags));
      expect(result).toMatchObject({ numPassedTests: 7, openHandles: [] });
    },
  );

  test.concurrent.each([
    ['node', 'forks'],
    ['jsdom', 'vmThreads'],
  ])('the clients work under vitest in %s, with %s', async (environment, pool) => {
    const flags = [
      '--environment',
      environment,
      '--pool',
      pool,
      '--testTimeout=150000',
      '--hookTimeout=150000',
      '--silent',
      '--reporter=json',
    ];
    expect(JSON.parse(await run(app, tool('vitest'), 'run', 'vitest.spec', ...flags))).toMatchObject({
      numPassedTests: 7,
    });
  });

  test.concurrent.each(['cjs', 'esm'])('a bundle in %s has every codec and the tracer', async (format) => {
    const outfile = join(app, format === 'cjs' ? 'bundle.cjs' : 'bundle.mjs');
    const banner =
      "import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);";
    const { warnings } = await build({
      stdin: { contents: "import './tracing.mjs'; import './service.mjs';", resolveDir: app },
      nodePaths: [join(CHECKOUT, 'node_modules')],
      // One copy of the API, as in a project that has installed the SDK itself.
      alias: { '@opentelemetry/api': join(CHECKOUT, 'node_modules/@opentelemetry/api') },
      outfile,
      bundle: true,
      minify: true,
      platform: 'node',
      format,
      external: ['@node-rs/crc32', 'lz4-napi', 'fs-native-extensions'],
      banner: format === 'esm' ? { js: banner } : {},
    });
    expect(warnings).toEqual([]);
    expect(await node(app, outfile, `bundled-${format}`)).toBe('none lz4 gzip\nsend process\n');
  });

  /** A folder with only the files that Next.js would deploy for `entry`. */
  async function traced(entry) {
    const { fileList } = await nodeFileTrace([join(app, entry)], { base: app });
    const deployed = mkdtempSync(join(folder, 'traced-'));
    for (const file of fileList) cpSync(join(app, file), join(deployed, file));
    return deployed;
  }

  test.concurrent.each(['service.mjs', 'service.cjs'])(
    "Next.js's file tracing finds all that %s needs",
    async (entry) => {
      const source = readFileSync(join(app, 'service.mjs'), 'utf8');
      if (entry.endsWith('.cjs'))
        writeFileSync(join(app, entry), source.replace(/import (.*) from (.*);/, 'const $1 = require($2);'));
      expect(await node(await traced(entry), entry, entry)).toBe('none lz4 gzip\n');
    },
  );

  test.concurrent('a consumer that cannot load a codec says so, in its log and in its health', async (context) => {
    const deployed = await traced('service.mjs');
    rmSync(join(deployed, 'node_modules/lz4-napi'), { recursive: true });
    const { producer } = await openProducer(context, { zookeeper: cluster.zookeeper, compression: 'lz4' });
    await producer.send('packed', 'x'.repeat(1000));
    const script = `
      import { createConsumer } from 'metaq';
      const warn = (_, text) => {
        if (!text.includes('lz4')) return;
        console.log(text, JSON.stringify(consumer.health()));
        consumer.close();
      };
      const consumer = await createConsumer({ logger: { debug() {}, info() {}, warn, error: warn } });
      await consumer.subscribe('packed', () => console.log('delivered')).catch(() => {});`;
    expect(await node(deployed, '--input-type=module', '-e', script)).toMatch(
      /^Fetching.*lz4 codec cannot be loaded.*Install lz4-napi.*"ok":false.*lz4 codec cannot be loaded/,
    );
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
