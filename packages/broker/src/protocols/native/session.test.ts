import { once } from 'node:events';
import { connect as connectSocket } from 'node:net';
import { BrokerConnection } from '@metaq/common/client';
import { encodeFrame, MIB } from '@metaq/common/protocol';
import { Batch, encodeBatchHeader } from '@metaq/common/records';
import { describe, expect, type TestContext, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../../test/support/embedded-broker.ts';
import { until } from '../../../../../test/support/registry.ts';
import { TestDisk } from '../../../../../test/support/test-disk.ts';

const HELLO = Buffer.concat(encodeFrame([1, 'hello', { versions: [1] }], []));

async function started(context: TestContext, settings = {}, options = {}) {
  const site = await brokerSite(context);
  const { broker, connect } = await site.start(settings, options);
  const connection = await connect();
  const raw = (...parts: Buffer[]) => {
    const socket = connectSocket(broker.port, '127.0.0.1').on('error', () => {});
    context.onTestFinished(() => void socket.destroy());
    socket.write(Buffer.concat(parts));
    return socket;
  };
  return { ...site, broker, connect, connection, raw, topic: await topicOn(connection) };
}

describe('fetching', () => {
  test('a long poll is answered when a message arrives, when a wake request comes, or when its time is up', async (context) => {
    const { topic, connection } = await started(context);
    const polled = topic.fetch([0], { waitMs: 50_000 });
    await topic.produce(batchOf(['a', 'b']));
    const { reply, body } = await polled;
    expect(reply.partitions).toEqual([[0, body.length, 2, 0, 2]]);
    expect([...valuesIn(body).values()]).toEqual(['a', 'b']);

    const woken = topic.fetch([2], { waitMs: 50_000 });
    await connection.request('wake', {});
    expect((await woken).reply.partitions).toEqual([]);
    expect((await topic.fetch([2], { waitMs: 5 })).reply.partitions).toEqual([]);
  });

  test('a reply stays within maxTransferSize, except that its first batch comes whole', async (context) => {
    const { topic } = await started(context, { system: { maxTransferSize: 10_000, numPartitions: 2 } });
    for (const sequence of [0, 1, 2, 3, 4]) await topic.produce(batchOf(['x'.repeat(3000)], { sequence }));
    await topic.produce(batchOf(['y'.repeat(50_000)]), 1);
    expect(valuesIn((await topic.fetch([0, 0])).body).size).toBe(3);
    expect((await topic.fetch([4, 0])).reply.partitions.map(([entry]) => entry)).toEqual([0]);
    expect(valuesIn((await topic.fetch([5, 0])).body).get(0)).toHaveLength(50_000);
  });

  test('an error in one partition does not keep the other partitions from being served', async (context) => {
    const { topic } = await started(context, { system: { numPartitions: 2 } });
    await topic.produce(batchOf(['a']), 1);
    const { reply, body } = await topic.fetch([9, 0, 0]);
    expect(reply.partitions).toMatchObject([
      [0, { code: 'OFFSET_OUT_OF_RANGE' }],
      [1, body.length, 1, 0, 1],
      [2, { code: 'UNKNOWN_PARTITION' }],
    ]);
  });

  test('a group with a Java filter is refused, and others are not', async (context) => {
    const { topic } = await started(context, { topics: { t: { 'group.audit': 'com.shop.Filter' } } });
    const { reply } = await topic.fetch([0], { group: 'audit' });
    expect(reply.partitions).toEqual([
      [0, { code: 'SUBSCRIBE_REFUSED', message: expect.stringContaining('tags') }],
    ]);
    expect((await topic.fetch([0], { group: 'billing' })).reply.partitions).toEqual([]);
  });
});

describe('bad input', () => {
  const withRecords = (records: Buffer, fields = {}) => {
    const header = {
      recordCount: 1,
      producerId: 1,
      firstNumber: 0,
      sequence: 0,
      lowestAwaited: 0,
      ...fields,
    };
    return new Batch(Buffer.concat([encodeBatchHeader(header, records), records]));
  };

  test('a bad batch is refused with its cause, and takes no offset', async (context) => {
    const { topic } = await started(context, { system: { maxMessageSize: 2048 } });
    const flipped = batchOf(['abc']);
    flipped.bytes[flipped.bytes.length - 1] ^= 1;
    const cases: [Batch, string, string][] = [
      [flipped, 'CORRUPT_BATCH', 'checksum'],
      [withRecords(Buffer.alloc(20, 0xff)), 'MALFORMED_BATCH', 'impossible length'],
      [batchOf(['a'], { recordCount: 2 }), 'MALFORMED_BATCH', 'is missing'],
      [batchOf([]), 'MALFORMED_BATCH', 'is empty'],
      [batchOf(['a', 'b'], { firstNumber: 2 ** 48 - 1 }), 'MALFORMED_BATCH', 'out of range'],
      [batchOf(['a'], { producerId: 2 ** 53 }), 'MALFORMED_BATCH', 'out of range'],
      [batchOf(['a'], { kind: 'gap' }), 'MALFORMED_BATCH', 'only brokers'],
      [batchOf(['a'], { extensions: { span: 1e12 } }), 'MALFORMED_BATCH', 'extensions'],
      [batchOf(['x'.repeat(2049)]), 'MESSAGE_TOO_LARGE', '2048'],
    ];
    for (const [batch, code, cause] of cases) {
      expect(await topic.produce(batch)).toEqual({ code, message: expect.stringContaining(cause) });
    }
    expect(await topic.produce(batchOf(['good']))).toBe(0);
  });

  test('a bad request is refused with its cause, and the connection stays open', async (context) => {
    const { topic, connection } = await started(context);
    const request = connection.request.bind(connection) as (...parts: unknown[]) => Promise<unknown>;
    await expect(request('constructor', {})).rejects.toThrow('knows no request "constructor"');
    await expect(request('fetch', { partitions: [[1, -1, 0]] })).rejects.toThrow('malformed at "partitions"');
    await expect(request('produce', { partitions: [] }, [Buffer.alloc(9)])).rejects.toThrow(
      'not the 0 batches',
    );
    await expect(request('openTopic', { topic: 'x'.repeat(250) })).rejects.toThrow('limit is 249');
    expect(await topic.produce(batchOf(['good']))).toBe(0);
  });

  test('a bad frame closes its own connection only, and says why', async (context) => {
    const { topic, raw } = await started(context);
    const cases: [Buffer[], string][] = [
      [[Buffer.from('GET / HTTP/1.1\r\n\r\n')], 'The peer speaks HTTP.'],
      [[Buffer.from('SSH-2.0-OpenSSH\r\n')], 'Is the peer metaq?'],
      [encodeFrame([1, 'wake', {}], []), 'must begin with a hello'],
      [encodeFrame([1, 'hello', { versions: [7] }], []), 'protocol version 1, and this client 7'],
      [[HELLO, ...encodeFrame('text', [])], 'not an id, a type and a request'],
      [[HELLO, Buffer.from([1, 0, 0, 0, 0, 0, 0, 0, 0xdd])], 'not msgpack'],
      [[HELLO, Buffer.from([1, 0, 0, 0, 0, 0, 0, 0x40])], 'body of 1073741824 bytes'],
    ];
    for (const [parts, cause] of cases)
      expect(Buffer.concat(await raw(...parts).toArray()).toString()).toContain(cause);
    expect(await topic.produce(batchOf(['good']))).toBe(0);
  });

  test('a client that expects another broker at this address is turned away', async (context) => {
    const { broker } = await started(context);
    const { greeting } = new BrokerConnection({ host: '127.0.0.1', port: broker.port, brokerId: 5 });
    await expect(greeting).rejects.toMatchObject({ code: 'WRONG_BROKER' });
  });
});

describe.concurrent('backpressure', () => {
  test('while a sync hangs the broker stops reading, and afterwards answers everything', async (context) => {
    const disk = new TestDisk();
    const { topic, connection, broker } = await started(context, {}, { disk });
    const stall = gate();
    disk.onChange = () => stall.promise;
    const offsets = Array.from({ length: 60 }, (_, n) => n);
    const sent = offsets.map((n) => topic.produce(batchOf([Buffer.alloc(MIB)], { producerId: n })));
    let isAnswered = false;
    const behind = connection.request('wake', {}).then(() => (isAnswered = true));

    // Others are served meanwhile. Each round trip gives the broker a turn to read more, if it would.
    const other = new BrokerConnection({ host: '127.0.0.1', port: broker.port });
    for (let trips = 0; trips < 500; trips++) await other.request('wake', {});
    other.close();
    expect(isAnswered).toBe(false);
    stall.resolve();
    expect(await Promise.all(sent)).toEqual(offsets);
    await behind;
  });

  test('clients that stall in mid-frame are closed when others need their memory', async (context) => {
    const { topic, raw, logged } = await started(context);
    const stalled = [0, 1, 2, 3].map(() => raw(HELLO, Buffer.from([0, 0, 0, 0, 0, 0, 0x40, 0])));
    await Promise.all(stalled.map((socket) => once(socket, 'data')));
    expect(await topic.produce(batchOf([Buffer.alloc(MIB)]))).toBe(0);
    expect(logged.join()).toContain('too slow');
  });

  test('a client that never reads cannot keep replies from the others', async (context) => {
    const { topic, raw } = await started(context);
    await topic.produce(batchOf([Buffer.alloc(MIB - 100)]));
    const request = { partitions: [[topic.topicId, 0, 0]], maxBytes: MIB, partitionMaxBytes: MIB, waitMs: 0 };
    const fetches = Array.from({ length: 100 }, (_, id) =>
      encodeFrame([id + 2, 'fetch', request], []),
    ).flat();
    const deaf = Array.from({ length: 5 }, () => raw(HELLO, ...fetches));
    await until(() => expect(deaf.every((socket) => socket.bytesRead > 0)).toBe(true));
    for (let count = 0; count < 20; count++) expect(valuesIn((await topic.fetch([0])).body).size).toBe(1);
  });
});

test('a clean stop answers what it accepted, and says that the rest was not written', async (context) => {
  const { topic, broker, start } = await started(context);
  const sent: Promise<unknown>[] = [];
  let isClosed = false;
  for (let n = 0; !isClosed; n++) {
    sent.push(topic.produce(batchOf([n], { producerId: n })).catch((error) => error));
    if (n === 200) void broker.close().then(() => (isClosed = true));
    await new Promise(setImmediate);
  }
  const results = await Promise.all(sent);
  const refusals = results.filter((result) => typeof result !== 'number') as { outcome?: string }[];
  expect(refusals.length).toBeGreaterThan(0);
  expect(refusals.filter(({ outcome }) => outcome === 'unknown')).toEqual([]);

  const reopened = await topicOn(await (await start()).connect());
  const stored = [...valuesIn((await reopened.fetch([0])).body).values()];
  expect(stored).toEqual(results.flatMap((result, n) => (typeof result === 'number' ? [n] : [])));
});

function gate() {
  let resolve = () => {};
  const promise = new Promise<void>((open) => (resolve = open));
  return { promise, resolve };
}
