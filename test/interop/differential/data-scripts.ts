import { PACKERS, withRecords } from '../../support/foreign-batches.ts';
import { PASSWORD } from '../../support/secured-broker.ts';
import { type Conversation, FIRST_TIME_MS } from './conversation.ts';

export const UNKNOWN_ID = 'AQIDBAUGBwgJCgsMDQ4PEA';
const timeoutMs = 30_000;

/** Returns a batch that `change` has altered, with a checksum that fits. */
function altered(batch: Buffer, change: (bytes: Buffer) => unknown) {
  const bytes = Buffer.from(batch);
  change(bytes);
  return withRecords(bytes, bytes.readInt16BE(21), bytes.subarray(61));
}

export const DATA_SCRIPTS: Record<string, (talk: Conversation) => Promise<unknown>> = {
  async ApiVersions(talk) {
    await talk.compare('a valid request', { clientSoftwareName: 'test', clientSoftwareVersion: '1.0' });
    if (talk.version < 3) return;
    const clientSoftwareName = talk.random.pick(['', 'a b', '-a']);
    await talk.compare('an invalid name', { clientSoftwareName, clientSoftwareVersion: '1.0' });
  },

  async SaslHandshake(talk) {
    for (const [when, mechanism] of [
      ['PLAIN', 'PLAIN'],
      ['an unknown mechanism', talk.random.pick(['', 'plain', 'GSSAPI'])],
    ]) {
      talk.reconnect();
      await talk.compare(when, { mechanism });
    }
    talk.close();
    await talk.compare('a second login', { mechanism: 'PLAIN' });
  },

  async SaslAuthenticate(talk) {
    for (const [when, token] of Object.entries({
      'a wrong password': '\0admin\0wrong',
      'an unknown user': `\0nobody\0${PASSWORD}`,
      'another authorization id': `other\0admin\0${PASSWORD}`,
      'a malformed token': talk.random.pick(['admin', '\0admin', '\0\0', 'a\0b\0c\0d']),
      'the right password': `\0admin\0${PASSWORD}`,
    })) {
      talk.reconnect();
      await talk.ask('SaslHandshake', { mechanism: 'PLAIN' });
      await talk.compare(when, { authBytes: Buffer.from(token) });
    }
    await talk.compare('a second login', { authBytes: Buffer.from(`\0admin\0${PASSWORD}`) });
    talk.reconnect();
    await talk.compare('no handshake', { authBytes: Buffer.from(`\0admin\0${PASSWORD}`) });
  },

  async InitProducerId(talk) {
    const request = { transactionalId: null, transactionTimeoutMs: timeoutMs };
    const { producerId } = await talk.until('InitProducerId', request, ({ errorCode }) => errorCode === 0);
    await talk.compare('a new producer', request);
    await talk.compare('a known producer', { ...request, producerId, producerEpoch: 0 });
    await talk.compare('an id without an epoch', { ...request, producerId, producerEpoch: -1 });
    await talk.compare('a transactional id', { ...request, transactionalId: talk.name });
  },

  async Produce(talk) {
    const { random } = talk;
    const topic = await talk.topic();
    const produce = (when, records, { name = topic.name, index = 0, acks = random.pick([1, -1]) } = {}) =>
      talk.compare(when, { acks, timeoutMs, topicData: [{ name, partitionData: [{ index, records }] }] });
    for (const packer of Object.keys(PACKERS))
      await produce(packer === 'zstd' ? 'zstd' : 'a valid batch', await talk.batch(undefined, packer));

    const sound = await talk.batch(3);
    await produce('an unknown topic', sound, { name: `${talk.name}unknown` });
    await produce('an invalid name', sound, { name: random.pick(['', 'a/b', '..']) });
    await produce('an unknown partition', sound, { index: random.pick([-1, 2, 2 ** 31 - 1]) });
    await produce('invalid acks', sound, { acks: random.pick([-2, 2, 100]) });
    const flipped = Buffer.from(sound);
    flipped[random.int(23, sound.length - 1)] ^= 1;
    for (const [when, records] of Object.entries({
      // Null records are left out, because Kafka never answers them.
      'no batch': Buffer.alloc(0),
      'a batch that is cut short': sound.subarray(0, random.int(61, sound.length - 1)),
      'two batches': Buffer.concat([sound, sound]),
      'a wrong checksum': flipped,
      'an unknown magic byte': altered(sound, (bytes) => bytes.writeInt8(3, 16)),
      'a wrong count': altered(sound, (bytes) => bytes.writeInt32BE(random.pick([0, 2, 4]), 57)),
      'a wrong last offset': altered(sound, (bytes) => bytes.writeInt32BE(random.pick([1, 3]), 23)),
      'a control batch': withRecords(sound, 0x20, sound.subarray(61)),
      'an unknown codec': withRecords(sound, 5, sound.subarray(61)),
      'records that do not unpack': withRecords(sound, 1, sound.subarray(61)),
      'a record that is cut short': withRecords(sound, 0, sound.subarray(61, -1)),
    }))
      await produce(when, records);

    const request = { transactionalId: null };
    const { producerId } = await talk.until('InitProducerId', request, ({ errorCode }) => errorCode === 0);
    for (const [when, epoch, sequence] of [
      ['a first sequence', 0, 0],
      ['the next sequence', 0, 3],
      ['a repeated batch', 0, random.pick([0, 3])],
      ['a gap in the sequence', 0, random.int(7, 1000)],
      ['a new epoch that does not start at 0', 1, 6],
      ['a new epoch', 1, 0],
      ['an old epoch', 0, 6],
    ]) {
      const records = altered(sound, (bytes) => {
        bytes.writeBigInt64BE(BigInt(producerId), 43);
        bytes.writeInt16BE(epoch, 51);
        bytes.writeInt32BE(sequence, 53);
      });
      await produce(when, records, { index: 1 });
    }
    await talk.compare('no topics', { acks: -1, timeoutMs, topicData: [] });
    await produce('a time far in the future', await talk.batch(1, 'none', FIRST_TIME_MS + 86_400_000));
  },

  async Fetch(talk) {
    const { random } = talk;
    const { name, topicId } = await talk.topic('topic', 3);
    const fetch = (when, partition = {}, topic = {}, request = {}) => {
      const partitions = [{ partition: 0, fetchOffset: 0, partitionMaxBytes: 100_000, ...partition }];
      return talk.compare(when, { topics: [{ topic: name, topicId, partitions, ...topic }], ...request });
    };
    await fetch('the start');
    await fetch('the middle', { fetchOffset: random.int(1, 8) });
    await fetch('the end', { fetchOffset: 9 }, {}, { maxWaitMs: 10, minBytes: 1 });
    await fetch('an empty partition', { partition: 1 });
    await fetch('an offset out of range', { fetchOffset: random.pick([-1, -2, 10, 2 ** 60]) });
    await fetch('an unknown partition', { partition: random.pick([-1, 2]) });
    await fetch('an unknown topic', {}, { topic: `${talk.name}unknown`, topicId: UNKNOWN_ID });
    await fetch('a small limit', { partitionMaxBytes: random.int(1, 60) });
    await fetch('a small limit', {}, {}, { maxBytes: random.int(1, 60) });
    await fetch('read_committed', {}, {}, { isolationLevel: 1 });
    if (talk.version >= 9) await fetch('a leader epoch', { currentLeaderEpoch: 5 });
    await fetch('a new session', {}, {}, { sessionEpoch: 0 });
    await fetch('an unknown session', {}, {}, { sessionId: random.int(1, 1000), sessionEpoch: 1 });
    await talk.compare('no topics', { topics: [] });
  },

  async ListOffsets(talk) {
    const { random } = talk;
    const topic = await talk.topic('topic', 3);
    const list = (when, partitions, name = topic.name) =>
      talk.compare(when, { replicaId: -1, isolationLevel: random.int(0, 1), topics: [{ name, partitions }] });
    const inBoth = (timestamp) => [0, 1].map((partitionIndex) => ({ partitionIndex, timestamp }));
    await list('the latest offset', inBoth(-1));
    await list('the earliest offset', inBoth(-2));
    await list('the greatest time', inBoth(-3));
    await list('the earliest local offset', inBoth(-4));
    await list('the latest tiered offset', inBoth(-5));
    await list('an unknown negative time', inBoth(-100));
    await list('a time', inBoth(FIRST_TIME_MS + random.int(-1000, 8000)));
    await list('a time after the last', inBoth(FIRST_TIME_MS + 8001));
    await list('a repeated partition', [...inBoth(-1), ...inBoth(-2)]);
    await list('an unknown partition', [{ partitionIndex: random.pick([-1, 2]), timestamp: -1 }]);
    await list('an unknown topic', inBoth(-1), `${talk.name}unknown`);
  },

  async DeleteRecords(talk) {
    const topic = await talk.topic('topic', 3);
    const remove = (when, offset, partitionIndex = 0, name = topic.name) =>
      talk.compare(when, { timeoutMs, topics: [{ name, partitions: [{ partitionIndex, offset }] }] });
    await remove('an offset', talk.random.int(2, 8));
    await remove('an offset before the start', 1);
    await remove('an offset out of range', talk.random.pick([-2, 10]));
    await remove('the end', -1);
    await remove('an unknown partition', 0, 2);
    await remove('an unknown topic', 0, 0, `${talk.name}unknown`);
  },
};
