/** A real broker's replies, changed on their way to real clients. These may fail a call, but never their host. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { createAdmin } from '@metaq/admin';
import { FrameReader, MIB, packPlain } from '@metaq/common/protocol';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { QUIET } from '../../support/quiet.ts';
import { mutateBytes } from '../mutate.ts';
import { frameOf, mutateHeader } from '../samples.ts';
import { startSubject } from '../subject.ts';
import { codeOf, outcomeOf, type Round } from '../target.ts';

const STEPS = 20;

export async function fuzzReplies({ random, zookeeper, count, defer }: Round) {
  let share = 0;
  const relay = await startRelay(defer, (header, body) => {
    if (!random.chance(share)) return frameOf(packPlain(header), body);
    count('changed');
    if (body.length > 0 && random.chance(0.3)) return frameOf(packPlain(header), mutateBytes(random, body));
    const refusal = [header[0], { code: 'DISK_FULL', message: 'It is full.', outcome: 'unknown' }];
    const changed = mutateHeader(random, random.chance(0.15) ? refusal : header);
    // With no header it would be a heartbeat, and the client would rightly go on waiting for its reply.
    return frameOf(changed.length > 0 ? changed : packPlain(null), body);
  });
  const subject = await startSubject(undefined, {
    system: { advertisedPort: relay.port },
    zookeeper: { 'zk.zkConnect': zookeeper },
  });
  defer(subject.close);
  relay.target = subject.broker.port;

  const options = { zookeeper, logger: QUIET };
  const admin = await createAdmin(options);
  const producer = await createProducer({ ...options, deliveryTimeoutMs: 500, compression: 'lz4' });
  const consumer = await createConsumer({ ...options, group: 'g' });
  for (const client of [admin, producer, consumer]) defer(() => client.close({ timeoutMs: 0 }).catch(codeOf));
  const value = 'value '.repeat(50);
  const received: unknown[] = [];
  await consumer.subscribe('t', (message) => {
    received.push(Number.isSafeInteger(message.offset) && message.value);
  });

  share = 0.15;
  for (let step = 0; step < STEPS; step++) {
    const send = async (topic: string, key?: string) => {
      const { offset } = await producer.send(topic, value, { key });
      assert(Number.isSafeInteger(offset) && offset >= 0, `A send was acknowledged at offset ${offset}.`);
    };
    const calls = [
      () => send('t'),
      () => send(`new-${step}`, 'key'),
      () => admin.groups(),
      () => admin.reloadBrokers(),
      () => admin.browse('t', { from: new Date(1), limit: 1 }),
    ];
    for (const outcome of await Promise.all([calls[0], random.pick(calls)].map(outcomeOf))) count(outcome);
  }
  assert.deepEqual(new Set([value, ...received]), new Set([value]), 'A message was made up.');
}

async function startRelay(defer: Round['defer'], change: (header: unknown[], body: Buffer) => Buffer) {
  const sockets: Socket[] = [];
  const server = createServer({ noDelay: true }, (client) => {
    const broker = connect(relay.target, '127.0.0.1').setNoDelay();
    const reader = new FrameReader({
      limits: { maxHeaderBytes: MIB, maxBodyBytes: 8 * MIB },
      onFrame: (header, body) => client.write(change(header as unknown[], body)),
    });
    client.pipe(broker).on('data', (bytes) => reader.push(bytes));
    for (const socket of [client, broker]) {
      sockets.push(socket);
      socket.on('error', () => {}).on('close', () => [client.destroy(), broker.destroy()]);
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => [server.close(), ...sockets.map((socket) => socket.destroy())]);
  const relay = { port: (server.address() as AddressInfo).port, target: 0 };
  return relay;
}
