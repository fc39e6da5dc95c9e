import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Broker, type BrokerOptions, type ConfigObject, loadConfig } from '@metaq/broker';
import { BrokerConnection } from '@metaq/common/client';
import type { TestContext } from 'vitest';
import { freshRoot } from './zookeeper.ts';

/** A data folder and a ZooKeeper root, on which a test starts brokers inside its own process. */
export async function brokerSite({ onTestFinished }: TestContext) {
  const dataPath = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  onTestFinished(() => rm(dataPath, { recursive: true }));
  const zookeeper = freshRoot();
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);

  async function start(settings: Partial<ConfigObject> = {}, options: Partial<BrokerOptions> = {}) {
    const config = await loadConfig({
      system: { brokerId: 0, serverPort: 0, kafkaPort: 0, dataPath, ...settings.system },
      zookeeper: { 'zk.zkConnect': zookeeper, ...settings.zookeeper },
      topics: settings.topics ?? { '*': {} },
    });
    const broker = await Broker.start(config, {
      httpPort: 0,
      logger: { debug() {}, info: note, warn: note, error: note },
      ...options,
    });
    onTestFinished(() => broker.close());
    const connect = async () => {
      const connection = new BrokerConnection({ host: '127.0.0.1', port: broker.port });
      onTestFinished(() => connection.close());
      await connection.greeting;
      return connection;
    };
    return { broker, connect };
  }
  return { dataPath, zookeeper, logged, start };
}

/** Opens a topic, and gives short ways to write and read its partitions over one connection. */
export async function topicOn(connection: BrokerConnection, topic = 't') {
  const { reply: opened } = await connection.request('openTopic', { topic });
  const { topicId } = opened;
  return {
    ...opened,
    async produce(batch: { bytes: Buffer }, index = 0) {
      const { reply } = await connection.request('produce', { partitions: [[topicId, index]] }, [
        batch.bytes,
      ]);
      return reply.results[0];
    },
    fetch: (offsets: number[], options = {}) =>
      connection.request('fetch', {
        partitions: offsets.map((offset, index) => [topicId, index, offset]),
        ...{ maxBytes: 1 << 20, partitionMaxBytes: 1 << 20, waitMs: 0, ...options },
      }),
  };
}
