/** Requests and compressed batches into a broker's Kafka port. Each is answered or ends its own connection. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { MIB } from '@metaq/common/protocol';
import { ApiVersions } from '../../../packages/broker/src/protocols/kafka/apis/api-versions.ts';
import { FindCoordinator } from '../../../packages/broker/src/protocols/kafka/apis/groups/find-coordinator.ts';
import { Metadata } from '../../../packages/broker/src/protocols/kafka/apis/metadata.ts';
import { Produce } from '../../../packages/broker/src/protocols/kafka/apis/produce.ts';
import { Reader } from '../../../packages/broker/src/protocols/kafka/codec/index.ts';
import { KAFKA_ERRORS } from '../../../packages/broker/src/protocols/kafka/errors.ts';
import { ADVERTISED_APIS } from '../../../packages/broker/src/protocols/kafka/request-dispatcher.ts';
import { foreignBatch, PACKERS, withRecords } from '../../support/foreign-batches.ts';
import { RawKafkaClient } from '../../support/kafka-client.ts';
import { errorNameOf } from '../../support/kafka-topics.ts';
import type { Random } from '../../support/random.ts';
import { RequestSamples } from '../kafka-samples.ts';
import { bytesOf, mutateBytes } from '../mutate.ts';
import { readAsConsumer, startSubject } from '../subject.ts';
import { eventually, type Round } from '../target.ts';

const REQUEST_CASES = 400;
const BATCH_CASES = 200;
/** These may rightly wait for long, so the round goes on without their answers. */
const WAITING_APIS = ['Fetch', 'JoinGroup', 'SyncGroup'];
const PATIENCE_MS = 50;
/** The worker's own limit covers only the heap, and decompressed records are outside it. */
const MAX_EXTERNAL_BYTES = 512 * MIB;

async function startKafkaSubject(defer: Round['defer'], zookeeper?: object) {
  const subject = await startSubject(undefined, { system: { kafkaPort: 0 }, zookeeper });
  defer(subject.close);
  const connect = () => {
    const client = new RawKafkaClient(subject.broker.kafkaPort);
    defer(() => client.close());
    return client;
  };
  const sound = connect();
  const produce = async (name: string, records: Buffer) => {
    const topicData = [{ name, partitionData: [{ index: 0, records }] }];
    return (await sound.request(Produce, { acks: -1, topicData }, 11)).responses[0].partitionResponses[0];
  };
  const open = (name: string) => sound.request(Metadata, { topics: [{ name }] });
  return { subject, connect, produce, open };
}

export async function fuzzKafkaRequests({ random, zookeeper, count, defer }: Round) {
  // Groups need a ZooKeeper.
  const { connect, produce, open } = await startKafkaSubject(defer, { 'zk.zkConnect': zookeeper });
  const records = await foreignBatch([{ value: 'value' }]);
  const samples = new RequestSamples(random, records);
  samples.learn(await open('t'));
  let client = connect();
  await eventually(async () => !hasError(await client.request(FindCoordinator, { key: 'g' }, 0)));

  for (let left = REQUEST_CASES; left > 0; left--) {
    const api = random.pick(ADVERTISED_APIS);
    const header = {
      version: random.int(...api.versions),
      correlationId: 1,
      clientId: random.pick([null, 'c']),
    };
    const whole = Buffer.concat(api.encodeRequest(header, samples.request(api.request)));
    const frame = random.chance(0.8) ? whole : mutateFrame(random, whole);
    const { outcome, response } = await offer(client, frame);
    count(
      `${api.name} ${outcome}${response ? (hasError(response) ? ', with an error' : ', without an error') : ''}`,
    );
    checkMemory();
    if (response) samples.learn(response);
    if (outcome === 'answered' && !api.name.startsWith('Sasl')) continue;
    client.close();
    client = connect();
  }
  await open('sound');
  assert.equal((await produce('sound', records)).errorCode, KAFKA_ERRORS.NONE);
}

function hasError(part) {
  return (
    (Array.isArray(part) || part?.constructor === Object) &&
    (part.errorCode || Object.values(part).some(hasError))
  );
}

function mutateFrame(random: Random, frame: Buffer) {
  const changed = Buffer.concat([frame.subarray(0, 4), mutateBytes(random, frame.subarray(4))]);
  changed.writeInt32BE(changed.length - 4);
  return changed;
}

/** A second request follows the frame, because a Produce request may rightly have no response. */
async function offer(client: RawKafkaClient, frame: Buffer) {
  const api = ADVERTISED_APIS.find(({ key }) => frame.length >= 8 && key === frame.readInt16BE(4));
  const mayWait = WAITING_APIS.includes(api?.name);
  const last = Buffer.concat(ApiVersions.encodeRequest({ version: 0, correlationId: -77, clientId: '' }, {}));
  client.socket.write(Buffer.concat([frame, last]));
  const [first, second] = [client.nextFrame(), client.nextFrame()].map((next) => next.catch(() => 'closed'));
  const reply = await (mayWait ? Promise.race([first, sleep(PATIENCE_MS, 'waiting')]) : first);
  if (typeof reply === 'string') return { outcome: reply };

  const reader = new Reader(reply, Infinity);
  if (reader.int32() !== frame.readInt32BE(8)) {
    assert.equal(api, Produce, `${api?.name} got no response.`);
    return { outcome: 'unanswered' };
  }
  const version = frame.readInt16BE(6);
  const response = api.readResponse(reader, api.supports(version) ? version : 0);
  assert.equal(reader.remainingBytes, 0);
  return { outcome: (await second) === 'closed' ? 'answered and closed' : 'answered', response };
}

export async function fuzzKafkaBatches({ random, count, defer }: Round) {
  const { subject, produce, open } = await startKafkaSubject(defer);
  await open('t');
  let endOffset = 0;

  for (let left = BATCH_CASES; left > 0; left--) {
    const packer = random.pick(Object.keys(PACKERS));
    const { errorCode, baseOffset } = await produce('t', await unsoundBatch(random, packer));
    count(`${packer} ${errorNameOf({ errorCode })}`);
    checkMemory();
    assert.notEqual(errorCode, KAFKA_ERRORS.UNKNOWN_SERVER_ERROR);
    // A change to the header may have made the batch an idempotent producer's retry.
    if (errorCode !== KAFKA_ERRORS.NONE || baseOffset < endOffset) continue;
    assert.equal(baseOffset, endOffset, 'A batch that was refused has been stored.');
    const [stored] = (await subject.read(0, baseOffset)).batches;
    readAsConsumer(stored);
    endOffset = stored.endOffset;
  }
  assert.equal(await subject.offsetAt('latest'), endOffset);
}

/** The length and the checksum are made afterwards, so that the change gets past them. */
async function unsoundBatch(random: Random, packer: string) {
  const [codec, pack] = PACKERS[packer];
  const messages = Array.from({ length: random.int(1, 5) }, () => ({
    key: random.pick([null, 'k', bytesOf(random, 3)]),
    value: random.pick([null, bytesOf(random, 20), 'text '.repeat(random.int(0, 9000))]),
    headers: random.pick([{}, { h: ['a', 'b'] }, { 'metaq-tag': 'a', 'metaq-id': bytesOf(random, 4) }]),
  }));
  const plain = await foreignBatch(messages);
  const [header, records] = [plain.subarray(0, 61), plain.subarray(61)];
  if (codec > 0 && random.chance(0.03)) return withRecords(header, codec, bombOf(packer));
  const changedHeader = Buffer.concat([mutateBytes(random, header, { inPlace: true })], 61);
  return random.pick([
    () => withRecords(header, codec, mutateBytes(random, pack(records))),
    () => withRecords(header, codec, mutateBytes(random, pack(records), { inPlace: true })),
    () =>
      withRecords(
        header,
        codec,
        pack(Buffer.concat([mutateBytes(random, records), Buffer.alloc(random.int(0, 1))])),
      ),
    () => withRecords(changedHeader, codec, pack(records)),
  ])();
}

/** Returns packed records that unpack to far more than the limit, or claim to. */
function bombOf(packer: string) {
  const packed = PACKERS[packer][1](Buffer.alloc(MIB));
  if (packer === 'snappy') return Buffer.concat([Buffer.from('ffffffff07', 'hex'), packed.subarray(3)]);
  const [head, repeated] = [packed.subarray(0, 16), packed.subarray(packer === 'xerial' ? 16 : 0)];
  const copies = Array(Math.min(1000, Math.floor((3 * MIB) / repeated.length))).fill(repeated);
  return Buffer.concat(packer === 'xerial' ? [head, ...copies] : copies);
}

function checkMemory() {
  const { external } = process.memoryUsage();
  assert(external < MAX_EXTERNAL_BYTES, `Buffers take ${Math.round(external / MIB)} MiB.`);
}
