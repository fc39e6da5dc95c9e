import { expect, test } from 'vitest';
import { chooseSource } from './source.ts';

/** Chooses on a system that has the given things, and notes what is said and run there. */
async function choose(has, env = {}, options = {}) {
  const present = new Set(has);
  const log = [];
  const system = {
    findInstalled: () => (present.has('installed') ? { source: 'installed' } : undefined),
    async findDocker() {
      if (present.has('no testcontainers')) return 'no testcontainers';
      return present.has('docker') ? { source: 'docker' } : undefined;
    },
    installCommand: () => (present.has('brew') ? 'brew install zookeeper' : undefined),
    async runInstall(command) {
      log.push(command);
      present.add('installed');
    },
  };
  const chosen = await chooseSource({ env, say: (line) => log.push(line), ...options }, system).then(
    (source) => source.source ?? source,
    (error) => error.message,
  );
  return { chosen, log };
}

const ALL = ['installed', 'docker', 'brew'];

test.each([
  [ALL, {}, { install: true }, 'installed'],
  [['docker', 'brew'], {}, { install: true }, 'docker'],
  [['brew'], {}, {}, expect.stringContaining('run: brew install zookeeper')],
  [[], {}, { install: true }, expect.stringContaining('ZOOKEEPER_HOME')],
  [['no testcontainers', 'brew'], {}, {}, expect.stringMatching(/--save-dev testcontainers.*brew install/)],
  [
    ['no testcontainers'],
    { METAQ_LOCAL_ZOOKEEPER: 'docker' },
    {},
    expect.stringContaining('--save-dev testcontainers'),
  ],
  [ALL, { METAQ_ZOOKEEPER: 'production:2181' }, {}, 'installed'],
  [ALL, { METAQ_LOCAL_ZOOKEEPER: 'docker' }, {}, 'docker'],
  [['installed'], { METAQ_LOCAL_ZOOKEEPER: 'docker' }, {}, expect.stringContaining('no Docker engine')],
  [ALL, { METAQ_LOCAL_ZOOKEEPER: 'zk:1' }, {}, 'zk:1'],
  [ALL, { METAQ_LOCAL_ZOOKEEPER: 'zk:1' }, { exclusive: true }, 'installed'],
  [ALL, { METAQ_LOCAL_ZOOKEEPER: 'zk:one' }, {}, expect.stringContaining('not a host and port')],
])('with %j, %j and %j, nothing is installed', async (has, env, options, chosen) => {
  expect(await choose(has, env, options)).toEqual({ chosen, log: [] });
});

test('the package manager comes last, and says first what it runs', async () => {
  expect(await choose(['brew'], {}, { install: true })).toEqual({
    chosen: 'installed',
    log: [expect.stringContaining('Running: brew install zookeeper'), 'brew install zookeeper'],
  });
});
