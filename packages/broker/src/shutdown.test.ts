import { setTimeout as sleep } from 'node:timers/promises';
import { BrokerConnection } from '@metaq/common/client';
import { expect, test, vi } from 'vitest';
import { brokerSite } from '../../../test/support/embedded-broker.ts';
import { TestDisk } from '../../../test/support/test-disk.ts';
import { Replication } from './replication/replication.ts';
import { SocketServer } from './transport/socket-server.ts';

/** Makes a method fail once, after it has done its work. */
function failOnce(
  { onTestFinished },
  prototype,
  name: string,
  fail = () => Promise.reject(new Error('broken')),
) {
  const original = prototype[name];
  const restore = () => void Object.assign(prototype, { [name]: original });
  onTestFinished(restore);
  prototype[name] = async function (...args) {
    restore();
    await original.apply(this, args);
    return fail.call(this);
  };
}

test.for([
  [Replication.prototype, 'finishAppends'],
  [SocketServer.prototype, 'close'],
] as const)(
  'if one step of a shutdown fails, the other steps still run (%#)',
  async ([prototype, name], context) => {
    const site = await brokerSite(context);
    const disk = new TestDisk();
    const { broker, connect } = await site.start({}, { disk });
    failOnce(context, prototype, name);
    await broker.close();
    await expect(broker.closed).rejects.toThrow('broken');
    await expect(connect()).rejects.toThrow();
    expect(disk.openFiles).toBe(0);
    await site.start({}, { disk });
  },
);

test('a broker that has to stop while it starts leaves nothing running', async (context) => {
  const site = await brokerSite(context);
  const disk = new TestDisk();
  await site.start();
  let port: number;
  const { listen } = SocketServer.prototype;
  context.onTestFinished(() => void Object.assign(SocketServer.prototype, { listen }));
  SocketServer.prototype.listen = async function (config, key, protocol) {
    Object.assign(SocketServer.prototype, { listen });
    // A client's first frame meets a bug, which stops the broker while it is still starting.
    port = await listen.call(this, config, key, protocol);
    const check = vi.spyOn(Replication.prototype, 'onClientCall').mockImplementation(() => {
      throw new Error('a bug');
    });
    await expect(new BrokerConnection({ host: '127.0.0.1', port }).greeting).rejects.toMatchObject({
      code: 'INTERNAL',
    });
    check.mockRestore();
    // This is time enough for a stop that does not wait for the start.
    await sleep(500);
    return port;
  };
  await expect(site.start({ system: { replicaId: 1 } }, { disk })).rejects.toThrow('a bug');
  expect(disk.openFiles).toBe(0);
  await site.start({ system: { replicaId: 1, serverPort: port } }, { disk });
});
