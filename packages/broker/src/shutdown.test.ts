import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { brokerSite } from '../../../test/support/embedded-broker.ts';
import { TestDisk } from '../../../test/support/test-disk.ts';
import { Replication } from './replication/replication.ts';
import { Listener } from './transport/socket-server.ts';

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
  [Replication.prototype, 'drain'],
  [Listener.prototype, 'close'],
] as const)('a step of a stop that fails leaves no other undone (%#)', async ([prototype, name], context) => {
  const site = await brokerSite(context);
  const disk = new TestDisk();
  const { broker, connect } = await site.start({}, { disk });
  failOnce(context, prototype, name);
  await broker.close();
  await expect(broker.closed).rejects.toThrow('broken');
  await expect(connect()).rejects.toThrow();
  expect(disk.openFiles).toBe(0);
  await site.start({}, { disk });
});

test('a broker that has to stop while it starts leaves nothing running', async (context) => {
  const site = await brokerSite(context);
  const disk = new TestDisk();
  await site.start();
  let port: number;
  const { listen } = Listener.prototype;
  context.onTestFinished(() => void Object.assign(Listener.prototype, { listen }));
  Listener.prototype.listen = async function (config) {
    Object.assign(Listener.prototype, { listen });
    this.service.asFailure(new Error('a bug'));
    // Time enough for a stop that did not wait for the start.
    await sleep(500);
    await listen.call(this, config);
    port = this.port;
  };
  await expect(site.start({ system: { replicaId: 1 } }, { disk })).rejects.toThrow('a bug');
  expect(disk.openFiles).toBe(0);
  await site.start({ system: { replicaId: 1, serverPort: port } }, { disk });
});
