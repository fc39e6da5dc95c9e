import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { scratchFolder } from '../../../../test/support/command.ts';
import { startZooKeeper } from './index.ts';

// The real testcontainers talks to an engine that only notes what it is asked, and creates no container.
const engine = { info: {}, orphans: [], created: undefined, removed: [] };
const server = createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://engine');
  let body: unknown = {};
  if (pathname === '/info') body = engine.info;
  if (pathname === '/containers/json') {
    const labels = JSON.parse(searchParams.get('filters') ?? '{}').label ?? [];
    body = engine.orphans.filter(({ label }) => labels.includes(label));
  }
  if (request.method === 'DELETE') engine.removed.push(pathname);
  if (pathname === '/containers/create') {
    engine.created = await json(request);
    [response.statusCode, body] = [500, { message: 'noted' }];
  }
  response.setHeader('content-type', 'application/json').end(JSON.stringify(body));
});

beforeAll(async () => {
  const home = scratchFolder();
  await once(server.listen(join(home, 'engine')), 'listening');
  // With a home of its own, no ~/.testcontainers.properties leads it to a real engine.
  vi.stubEnv('HOME', home);
  vi.stubEnv('DOCKER_HOST', `unix://${join(home, 'engine')}`);
  vi.stubEnv('TESTCONTAINERS_RYUK_DISABLED', 'true');
  vi.spyOn(process, 'getuid').mockReturnValue(1234);
  vi.spyOn(process, 'getgid').mockReturnValue(567);
});
afterAll(() => void server.close());

async function containerFor(info, dataPath = scratchFolder()) {
  engine.info = { OperatingSystem: 'Debian', ...info };
  await expect(startZooKeeper({ dataPath, env: { METAQ_LOCAL_ZOOKEEPER: 'docker' } })).rejects.toThrow(
    'noted',
  );
  return engine.created;
}

test.each([
  [{ SecurityOptions: ['name=seccomp,profile=builtin'] }, '1234:567', undefined],
  [{ SecurityOptions: ['name=seccomp,profile=builtin', 'name=rootless'] }, '0:0', undefined],
  [{ SecurityOptions: ['name=userns'] }, '1234:567', 'host'],
  [{ SecurityOptions: null, OperatingSystem: 'Docker Desktop' }, '0:0', undefined],
])('on an engine with %j, the server runs as the owner of its folder', async (info, user, userNamespace) => {
  const { User, HostConfig, Entrypoint } = await containerFor(info);
  expect([User, HostConfig.UsernsMode, Entrypoint]).toEqual([user, userNamespace, ['zkServer.sh']]);
  expect(Object.values(HostConfig.PortBindings)).toMatchObject([[{ HostIp: '127.0.0.1' }]]);
});

test('the container of a killed parent is removed before another uses its folder', async () => {
  const [folder, other] = [scratchFolder(), scratchFolder()];
  for (const [Id, path] of Object.entries({ orphan: folder, bystander: other })) {
    const { Labels } = await containerFor({}, path);
    engine.orphans.push({
      Id,
      label: Object.entries(Labels)
        .find(([, value]) => value === path)
        .join('='),
    });
  }
  await containerFor({}, folder);
  expect(engine.removed).toEqual(['/containers/orphan']);
});
