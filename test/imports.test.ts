import { readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import ts from 'typescript';
import { expect, test } from 'vitest';
import { CHECKOUT } from './support/command.ts';

const COMMON = [
  'common/client',
  'common/zookeeper',
  'common/protocol',
  'common/records',
  'common/locks',
  'common/async',
];

/** What each part may import, besides itself. */
const BELOW = {
  cli: ['testing', 'server', 'broker', 'admin', 'consumer', 'producer', ...COMMON],
  testing: ['server', 'broker', ...COMMON],
  dashboard: ['server', 'admin', 'common/protocol', 'common/records'],
  server: ['broker', 'admin', 'consumer', 'producer', ...COMMON],
  broker: COMMON,
  admin: ['consumer', 'producer', ...COMMON],
  consumer: ['producer', ...COMMON],
  producer: COMMON,
  'common/client': ['common/zookeeper', 'common/records', 'common/protocol', 'common/async'],
  'common/zookeeper': ['common/records', 'common/protocol', 'common/async'],
  'common/records': ['common/protocol', 'common/async'],
  'common/locks': ['common/protocol'],
  'common/protocol': ['common/async'],
  'common/async': [],
};

/** Libraries that only one part knows of. */
const OWNERS = { 'node-zookeeper-client': 'common/zookeeper', fastify: 'server' };

function partOfFile(path) {
  const [, name, , folder] = path.split('/');
  return name === 'common' ? `common/${folder}` : name;
}

function isAllowed(file, specifier) {
  const part = partOfFile(file);
  if (specifier.startsWith('.')) {
    const target = posix.join(posix.dirname(file), specifier);
    if (!target.startsWith('packages/')) return target === 'package.json';
    const other = partOfFile(target);
    return other === part || (COMMON.includes(part) && BELOW[part].includes(other));
  }
  const other = specifier.match(/^@metaq\/(common\/\w+|\w+)/)?.[1];
  return other ? BELOW[part].includes(other) : (OWNERS[specifier] ?? part) === part;
}

test('imports point down', () => {
  const sources = readdirSync(`${CHECKOUT}/packages`, { recursive: true })
    .map((file) => `packages/${file}`)
    .filter((file) => /^packages\/\w+\/src\/.*(?<!\.test)\.tsx?$/.test(file));
  const imports = sources.flatMap((file) =>
    ts
      .preProcessFile(readFileSync(`${CHECKOUT}/${file}`, 'utf8'))
      .importedFiles.map(({ fileName }) => [file, fileName]),
  );
  expect(imports).toContainEqual(['packages/producer/src/producer.ts', '@metaq/common/client']);
  expect(imports.filter(([file, specifier]) => !isAllowed(file, specifier))).toEqual([]);
});

test.each([
  ['packages/broker/src/broker.ts', '@metaq/producer'],
  ['packages/producer/src/producer.ts', '../../consumer/src/index.ts'],
  ['packages/common/src/records/batch.ts', '../client/index.ts'],
  ['packages/consumer/src/consumer.ts', 'node-zookeeper-client'],
  ['packages/server/src/start-broker.ts', '@metaq/dashboard'],
  ['packages/cli/src/main.ts', '../../../test/support/command.ts'],
])('%s may not import %s', (file, specifier) => {
  expect(isAllowed(file, specifier)).toBe(false);
});
