/** Kafka's record batches and data requests for tests. The batches are encoded here, without the product's code. */
import { gunzipSync, gzipSync } from 'node:zlib';
import { crc32c } from '@node-rs/crc32';
import { expect } from 'vitest';
import { DeleteRecords } from '../../packages/broker/src/protocols/kafka/apis/delete-records.ts';
import { Fetch } from '../../packages/broker/src/protocols/kafka/apis/fetch.ts';
import { ListOffsets } from '../../packages/broker/src/protocols/kafka/apis/list-offsets.ts';
import { Produce } from '../../packages/broker/src/protocols/kafka/apis/produce.ts';
import { topicOn } from './embedded-broker.ts';
import { kafkaClient, type RawKafkaClient } from './kafka-client.ts';
import { errorNameOf } from './kafka-topics.ts';
import { until } from './registry.ts';

const TIMESTAMP = 1_700_000_000_000;

/** Each record is its value, or `{ value, key, timestamp }`. */
export function kafkaBatch(
  contents,
  { id = -1, epoch = id < 0 ? -1 : 0, sequence = id < 0 ? -1 : 0, gzip = false, maxTimestamp } = {},
) {
  const all = contents.map((each) => ({
    timestamp: TIMESTAMP,
    ...(typeof each === 'string' ? { value: each } : each),
  }));
  const field = (text) =>
    text == null ? varint(-1) : Buffer.concat([varint(Buffer.byteLength(text)), Buffer.from(text)]);
  const records = all.flatMap(({ key, value, timestamp }, index) => {
    const parts = [
      varint(0),
      varint(timestamp - all[0].timestamp),
      varint(index),
      field(key),
      field(value),
      varint(0),
    ];
    return [varint(Buffer.concat(parts).length), ...parts];
  });
  const batch = Buffer.concat([
    Buffer.alloc(61),
    gzip ? gzipSync(Buffer.concat(records)) : Buffer.concat(records),
  ]);
  batch.writeInt32BE(batch.length - 12, 8);
  batch[16] = 2;
  batch.writeInt16BE(gzip ? 1 : 0, 21);
  batch.writeInt32BE(all.length - 1, 23);
  batch.writeBigInt64BE(BigInt(all[0].timestamp), 27);
  batch.writeBigInt64BE(BigInt(maxTimestamp ?? Math.max(...all.map(({ timestamp }) => timestamp))), 35);
  batch.writeBigInt64BE(BigInt(id), 43);
  batch.writeInt16BE(epoch, 51);
  batch.writeInt32BE(sequence, 53);
  batch.writeInt32BE(all.length, 57);
  batch.writeUInt32BE(crc32c(batch.subarray(21)), 17);
  return batch;
}

function varint(value: number) {
  const bytes = [];
  let rest = value < 0 ? -2 * value - 1 : 2 * value;
  for (; rest > 127; rest = Math.floor(rest / 128)) bytes.push((rest % 128) + 128);
  return Buffer.from([...bytes, rest]);
}

/** Verifies and decodes the batches of a fetch response, which must be plain or in gzip. */
export function batchesIn(bytes: Buffer) {
  const batches = [];
  for (let start = 0; start < bytes.length; start += 12 + bytes.readInt32BE(start + 8)) {
    const batch = bytes.subarray(start, start + 12 + bytes.readInt32BE(start + 8));
    expect(crc32c(batch.subarray(21))).toBe(batch.readUInt32BE(17));
    const baseOffset = Number(batch.readBigInt64BE(0));
    const body = batch[22] & 7 ? gunzipSync(batch.subarray(61)) : batch.subarray(61);
    let at = 0;
    const number = () => {
      let value = 0;
      for (let scale = 1, more = true; more; scale *= 128) {
        more = body[at] > 127;
        value += (body[at++] & 127) * scale;
      }
      return value % 2 ? -(value + 1) / 2 : value / 2;
    };
    const text = (length = number()) => {
      at += Math.max(0, length);
      return length < 0 ? null : body.toString('utf8', at - length, at);
    };
    const records = Array.from({ length: batch.readInt32BE(57) }, () => {
      const end = number() + at++;
      const timestamp = Number(batch.readBigInt64BE(27)) + number();
      const record = { timestamp, offset: baseOffset + number(), key: text(), value: text() };
      at = end;
      return record;
    });
    const nextOffset = baseOffset + batch.readInt32BE(23) + 1;
    batches.push({ baseOffset, nextOffset, isControl: (batch[22] & 32) > 0, records });
  }
  return batches;
}

export const errorName = (errorCode: number) => errorNameOf({ errorCode });

/** Gives short ways to use one partition. Most of them resolve to a value, or else to the name of an error. */
export function partitionOn(client: RawKafkaClient, name = 't', index = 0) {
  const produceRequest = (records, acks = -1) => ({
    acks,
    timeoutMs: 30_000,
    topicData: [{ name, partitionData: [{ index, records }] }],
  });
  const listOffset = async (timestamp, version?) => {
    const topics = [{ name, partitions: [{ partitionIndex: index, timestamp }] }];
    const [found] = (await client.request(ListOffsets, { topics }, version)).topics[0].partitions;
    return found.errorCode
      ? errorName(found.errorCode)
      : timestamp >= 0 || timestamp === -3
        ? [found.offset, found.timestamp]
        : found.offset;
  };
  const fetch = async (fetchOffset, { partitionMaxBytes = 1 << 20, version = 12, ...fields } = {}) => {
    const topics = [{ topic: name, partitions: [{ partition: index, fetchOffset, partitionMaxBytes }] }];
    const { responses } = await client.request(
      Fetch,
      { maxWaitMs: 0, minBytes: 1, topics, ...fields },
      version,
    );
    const [found] = responses[0].partitions;
    const batches = batchesIn(found.records);
    const values = batches.flatMap(({ records }) =>
      records.filter(({ offset }) => offset >= fetchOffset).map(({ value }) => value),
    );
    return { ...found, error: found.errorCode ? errorName(found.errorCode) : undefined, batches, values };
  };
  return {
    client,
    produceRequest,
    listOffset,
    fetch,
    /** Resolves to the latest or the earliest offset, once this replica leads the partition. */
    ready: (timestamp = -1) =>
      until(async () => {
        const offset = await listOffset(timestamp);
        expect(offset).toBeTypeOf('number');
        return offset;
      }),
    async produce(records, { acks, version } = {}) {
      const { responses } = await client.request(Produce, produceRequest(records, acks), version);
      const [{ errorCode, baseOffset }] = responses[0].partitionResponses;
      return errorCode ? errorName(errorCode) : baseOffset;
    },
    async deleteBefore(offset) {
      const topics = [{ name, partitions: [{ partitionIndex: index, offset }] }];
      const [found] = (await client.request(DeleteRecords, { topics })).topics[0].partitions;
      return found.errorCode ? errorName(found.errorCode) : found.lowWatermark;
    },
    async readAll() {
      const values = [];
      for (let offset = await listOffset(-2), end = await listOffset(-1); offset < end; ) {
        const fetched = await fetch(offset);
        expect(fetched.error).toBeUndefined();
        values.push(...fetched.values);
        offset = fetched.batches.at(-1).nextOffset;
      }
      return values;
    },
  };
}

/** Opens partition 0 of the topic `t` on a broker of a `brokerSite`, once that broker leads. */
export async function openPartition(context, { broker, connect }) {
  await until(async () => topicOn(await connect()));
  const partition = partitionOn(kafkaClient(context, broker.kafkaPort));
  await partition.ready();
  return partition;
}
