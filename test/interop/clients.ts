/** The Kafka clients that are tested, and how the driver of each is installed. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findProgram, searchPath } from '../../packages/testing/src/zookeeper/installed.ts';
import { installIfStale } from '../../scripts/install-if-stale.js';
import { compileWithClient, KAFKA_VERSION } from '../support/apache-kafka.ts';
import { cachedFolder } from '../support/cache.ts';
import { javaCommand } from '../support/java.ts';
import { runProgram } from '../support/program.ts';
import { QUIET_INSTALL, systemProgram } from '../support/system-program.ts';

export const DRIVERS = fileURLToPath(new URL('drivers', import.meta.url));

const INSTALL = { timeoutMs: 900_000 };
/** @platformatic/kafka needs Node 22.22, 24.6 or later. On an older one, its driver gets this version. */
const NEWER_NODE = 'nodejs=24.16.0';

/** From 1.21 on, Go fetches the toolchain that go.mod asks for. */
const GO = systemProgram('Go', ['go'], { apt: [`${QUIET_INSTALL} golang-go`], brew: 'go' });
const PIP = systemProgram('pip', ['pip3'], { apt: [`${QUIET_INSTALL} python3-pip`], brew: 'python' });

/** What a client can ask for that metaq does not offer. */
export type Unsupported = 'transactions' | 'KIP-848 groups' | 'share groups';

export interface Client {
  name: string;
  asksFor: Unsupported[];
  /** Installs what is missing, and returns the command that starts the driver. */
  install(): Promise<string[]>;
}

export const CLIENTS: Client[] = [
  {
    name: 'Java 4',
    asksFor: ['transactions', 'KIP-848 groups', 'share groups'],
    install: () => javaDriver(KAFKA_VERSION),
  },
  { name: 'Java 3', asksFor: ['transactions', 'KIP-848 groups'], install: () => javaDriver('3.9.2') },
  // Where KIP-848 is not advertised, franz-go uses the classic protocol.
  { name: 'franz-go', asksFor: ['transactions', 'share groups'], install: () => goDriver('franz') },
  { name: 'sarama', asksFor: ['transactions'], install: () => goDriver('sarama') },
  {
    name: 'confluent-kafka',
    asksFor: ['transactions', 'KIP-848 groups', 'share groups'],
    install: () => pythonDriver('confluent_driver.py'),
  },
  { name: 'kafka-python', asksFor: ['transactions'], install: () => pythonDriver('kafka_python_driver.py') },
  { name: '@platformatic/kafka', asksFor: ['transactions', 'KIP-848 groups'], install: nodeDriver },
];

async function javaDriver(version: string) {
  return javaCommand(await compileWithClient(join(DRIVERS, 'java/Driver.java'), version), 'Driver');
}

async function goDriver(name: string) {
  const folder = await cachedFolder('go-drivers', sourcesOf('go'), (output) =>
    go('build', '-o', output, './...'),
  );
  return [join(folder, name)];
}

/** Runs the `go` command in the module of the Go drivers. */
export async function go(...args: string[]) {
  await GO.installIfMissing();
  return runProgram([GO.path(), ...args], { ...INSTALL, cwd: join(DRIVERS, 'go') });
}

async function pythonDriver(file: string) {
  return [
    'env',
    `PYTHONPATH=${await installPythonPackages()}`,
    'python3',
    '-B',
    join(DRIVERS, 'python', file),
  ];
}

export async function installPythonPackages() {
  await PIP.installIfMissing();
  const requirements = join(DRIVERS, 'python/requirements.txt');
  const inputs = (await runProgram(['python3', '--version'])) + readFileSync(requirements);
  return cachedFolder('python-packages', inputs, (folder) =>
    runProgram(['python3', '-m', 'pip', 'install', '--target', folder, '-r', requirements], INSTALL),
  );
}

async function nodeDriver() {
  installIfStale('test/interop/drivers/node');
  return [await newEnoughNode(), join(DRIVERS, 'node/platformatic.js')];
}

async function newEnoughNode() {
  const [major, minor] = process.versions.node.split('.').map(Number);
  if (major > 24 || (major === 24 && minor >= 6) || (major === 22 && minor >= 22)) return process.execPath;
  const folder = await cachedFolder('node', NEWER_NODE, async (parent) => {
    const micromamba = findProgram(['micromamba'], searchPath(process.env));
    if (!micromamba)
      throw new Error('@platformatic/kafka needs Node 24.6, or micromamba to install it with.');
    const create = [
      'create',
      '--yes',
      '--prefix',
      join(parent, 'env'),
      '--channel',
      'conda-forge',
      NEWER_NODE,
    ];
    await runProgram([micromamba, ...create], INSTALL);
  });
  return join(folder, 'env/bin/node');
}

function sourcesOf(language: string) {
  return readdirSync(join(DRIVERS, language), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => readFileSync(join(parentPath, name)))
    .join();
}
