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

function specifiersIn(source) {
  return ts.preProcessFile(source).importedFiles.map(({ fileName }) => fileName);
}

/**
 * Returns a circle among the entries of any one folder, if there is one. An import between two files counts as an
 * import between the files or subfolders that hold them in their nearest common folder.
 */
function findCircle(edges) {
  const targets = new Map();
  for (const edge of edges) {
    const [from, to] = edge.map((path) => path.split('/'));
    const depth = 1 + from.findIndex((name, index) => name !== to[index]);
    const [source, target] = [from, to].map((names) => names.slice(0, depth).join('/'));
    targets.set(source, (targets.get(source) ?? new Set()).add(target));
  }
  const cleared = new Set();
  function search(entries, path) {
    for (const entry of entries) {
      if (path.includes(entry)) return [...path.slice(path.indexOf(entry)), entry];
      const circle = !cleared.has(entry) && search(targets.get(entry) ?? [], [...path, entry]);
      if (circle) return circle;
      cleared.add(entry);
    }
  }
  return search(targets.keys(), []);
}

const imports = readdirSync(`${CHECKOUT}/packages`, { recursive: true })
  .map((file) => `packages/${file}`)
  .filter((file) => /^packages\/\w+\/src\/.*(?<!\.test)\.tsx?$/.test(file))
  .flatMap((file) =>
    specifiersIn(readFileSync(`${CHECKOUT}/${file}`, 'utf8')).map((specifier) => [file, specifier]),
  );

test('imports point down', () => {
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

test('no files or folders import each other in a circle', () => {
  const relative = imports
    .filter(([, specifier]) => specifier.startsWith('.'))
    .map(([file, specifier]) => [file, posix.join(posix.dirname(file), specifier)]);
  expect(relative).toContainEqual([
    'packages/common/src/async/index.ts',
    'packages/common/src/async/mutex.ts',
  ]);
  expect(findCircle(relative)).toBeUndefined();
});

test.each([
  ['two files', 'a.ts>b.ts b.ts>a.ts', 'a.ts b.ts a.ts'],
  ['three files in a folder', 'x/a.ts>x/b.ts x/b.ts>x/c.ts x/c.ts>x/a.ts', 'x/a.ts x/b.ts x/c.ts x/a.ts'],
  ['two folders whose files form no circle', 'x/a.ts>y/b.ts y/c.ts>x/deep/d.ts', 'x y x'],
  ['a folder and a file beside it', 'a.ts>x/b.ts x/c.ts>a.ts', 'a.ts x a.ts'],
  ['nothing, when two paths lead to one file', 'a.ts>b.ts a.ts>x/c.ts b.ts>x/c.ts x/c.ts>x/d.ts', undefined],
])('the check finds a circle between %s', (_, edges, circle) => {
  expect(findCircle(edges.split(' ').map((edge) => edge.split('>')))?.join(' ')).toBe(circle);
});

test('type imports, re-exports and dynamic imports count as imports', () => {
  const source = `import type { A } from './a.ts'; export type * from './b.ts'; type C = import('./c.ts').C; import('./d.ts');`;
  expect(specifiersIn(source)).toEqual(['./a.ts', './b.ts', './c.ts', './d.ts']);
});
