import assert from 'node:assert/strict';
import { Broker, type ConfigObject, loadConfig } from '@metaq/broker';
import { BrokerConnection } from '@metaq/common/client';
import { type Gap, MIB } from '@metaq/common/protocol';
import {
  type Batch,
  checkRecords,
  decodeBatches,
  readCreatedAt,
  readRecordBytes,
  readRecordHeaderList,
  readRecordHeaders,
  readRecordId,
  readRecordKey,
  readRecordTag,
  recordEnd,
  unpackBatch,
} from '@metaq/common/records';
import { QUIET } from '../support/quiet.ts';
import { TestDisk } from '../support/test-disk.ts';
import { eventually } from './target.ts';

export const DATA_FOLDER = '/data/broker-0';

/** The broker that is fuzzed: a real one on a real port, with its disk in memory. It has the topic `t`. */
export async function startSubject(disk = new TestDisk(), { system, zookeeper }: Partial<ConfigObject> = {}) {
  const config = await loadConfig({
    system: { brokerId: 0, serverPort: 0, dataPath: '/data', numPartitions: 3, ...system },
    zookeeper: zookeeper ?? { 'zk.zkEnable': false },
    topics: { '*': {} },
  });
  const broker = await Broker.start(config, { logger: QUIET, httpPort: 0, disk });
  // A broker that meets a bug stops by itself. Left unhandled here, that ends the run as a crash does.
  void broker.closed.then();
  const connection = new BrokerConnection({ host: '127.0.0.1', port: broker.port });
  const { topicId } = (await connection.request('openTopic', { topic: 't' })).reply;

  return {
    ...{ broker, disk, connection, topicId },
    async produce(bytes: Buffer, index = 0) {
      const { reply } = await connection.request('produce', { partitions: [[topicId, index]] }, [bytes]);
      return reply.results[0];
    },
    async offsetAt(at: 'latest' | number, index = 0) {
      const { reply } = await connection.request('offsets', { partitions: [[topicId, index]], at });
      return reply.offsets[0] as number;
    },
    /** A partition from `offset` to its end. */
    async read(index = 0, offset = 0) {
      const batches: Batch[] = [];
      const gaps: Gap[] = [];
      await eventually(async () => {
        for (;;) {
          const { reply, body } = await connection.request('fetch', {
            ...{ partitions: [[topicId, index, offset]], maxBytes: MIB, partitionMaxBytes: MIB, waitMs: 0 },
          });
          const [fetched] = reply.partitions;
          if (!fetched) return true;
          if (fetched.length === 2) return assert.equal(fetched[1].code, 'REPAIRING', fetched[1].message);
          batches.push(...decodeBatches(body));
          if (fetched[5]) gaps.push(fetched[5]);
          offset = fetched[2];
        }
      });
      return { batches, gaps };
    },
    async close() {
      connection.close();
      await broker.close();
    },
  };
}

export type Subject = Awaited<ReturnType<typeof startSubject>>;

/** Reads every field of every record, as a consumer may, and gives the values' bytes. */
export function readAsConsumer(stored: Batch) {
  const batch = unpackBatch(stored);
  const { records, recordCount } = batch;
  checkRecords(records, recordCount, Infinity);
  const values: Buffer[] = [];
  for (let position = 0; position < records.length; position = recordEnd(records, position)) {
    for (const read of [readRecordKey, readRecordTag, readRecordId, readRecordHeaders, readRecordHeaderList])
      read(records, position);
    assert.ok(readCreatedAt(batch, records, position) >= 0);
    assert.ok(Number.isSafeInteger(batch.numberAt(values.length)));
    values.push(readRecordBytes(records, position));
  }
  assert.equal(values.length, stored.endOffset - stored.baseOffset);
  return values;
}
