import { cp, readdir, rename, rm, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { openRegistry } from '../../../../test/support/registry.ts';
import { freshRoot } from '../../../../test/support/zookeeper.ts';

/** A site where broker 0 has stored one message and stopped. */
async function used(context: TestContext, settings = {}) {
  const site = await brokerSite(context);
  const { broker, connect } = await site.start(settings);
  await (await topicOn(await connect())).produce(batchOf(['kept']));
  await broker.close();
  const firstMessage = async (...given: Parameters<typeof site.start>) => {
    const topic = await topicOn(await (await site.start(...given)).connect());
    return valuesIn((await topic.fetch([0])).body).get(0);
  };
  return { ...site, firstMessage, folder: join(site.dataPath, 'broker-0') };
}

describe.concurrent('a broker', () => {
  test('refuses a folder that another has locked', async (context) => {
    const { start } = await brokerSite(context);
    await start();
    await expect(start()).rejects.toThrow('another process has locked');
  });

  test('refuses the id of a live broker, also on a copy of its folder', async (context) => {
    const { start, dataPath, folder } = await used(context);
    await cp(folder, join(dataPath, 'copy/broker-0'), { recursive: true });
    const { broker } = await start();
    for (const other of ['empty', 'copy']) {
      const second = start({ system: { dataPath: join(dataPath, other) } }, { acceptDataLoss: true });
      await expect(second).rejects.toThrow(`Broker 0 is already running at 127.0.0.1:${broker.port}`);
    }
  });

  test('starts only once when several processes race for its id', async (context) => {
    const { start, dataPath } = await brokerSite(context);
    const results = await Promise.allSettled(
      ['a', 'b', 'c'].map((name) => start({ system: { dataPath: join(dataPath, name) } })),
    );
    expect(
      results.map((result) => (result.status === 'rejected' ? result.reason.code : 'up')).sort(),
    ).toEqual(['START_REFUSED', 'START_REFUSED', 'up']);
  });

  test('refuses an empty registry when it holds data, unless told to adopt it', async (context) => {
    const { start, firstMessage } = await used(context);
    const elsewhere = { zookeeper: { 'zk.zkConnect': freshRoot() } };
    await expect(start(elsewhere)).rejects.toThrow(/knows no cluster.*--adopt-registry/);
    expect(await firstMessage(elsewhere, { adoptRegistry: true })).toBe('kept');
  });

  test("refuses another cluster's registry, unless told to adopt it, even one with the same topic", async (context) => {
    const { start, firstMessage } = await used(context);
    const other = await used(context, { system: { brokerId: 1 } });
    const elsewhere = { zookeeper: { 'zk.zkConnect': other.zookeeper } };
    await expect(start(elsewhere)).rejects.toThrow(/belongs to cluster.*--adopt-registry/);
    expect(await firstMessage(elsewhere, { adoptRegistry: true })).toBe('kept');
  });

  test('refuses an empty folder under an id that has had data; each accepted loss moves offsets on', async (context) => {
    const { start, folder } = await used(context);
    for (const losses of [1, 2]) {
      await rename(folder, `${folder}.${losses}`);
      await expect(start()).rejects.toThrow(/has had data.*--accept-data-loss/);
      const { broker, connect } = await start({}, { acceptDataLoss: true });
      const topic = await topicOn(await connect());
      const first = losses * 2 ** 46;
      expect(await topic.produce(batchOf(['new']))).toBe(first);
      expect((await topic.fetch([1])).reply.partitions[0]?.[5]).toEqual({
        fromOffset: 1,
        toOffset: first,
        reason: 'damage',
      });
      await broker.close();
    }
    await rm(folder, { recursive: true });
    await rename(`${folder}.1`, folder);
    await expect(start({}, { acceptDataLoss: true })).rejects.toThrow('does not hold it');
  });

  test('starts with every metadata file emptied', async (context) => {
    const { folder, firstMessage } = await used(context);
    for (const entry of await readdir(folder, { withFileTypes: true }))
      if (entry.isFile()) await truncate(join(folder, entry.name));
    expect(await firstMessage()).toBe('kept');
  });

  test("refuses to start without a topic's own disk", async (context) => {
    const mount = join((await brokerSite(context)).dataPath, 'mount');
    const settings = { topics: { t: { dataPath: mount } } };
    const { start, firstMessage } = await used(context, settings);
    await rename(mount, `${mount}.away`);
    await expect(start(settings)).rejects.toThrow(/which is missing.*--accept-data-loss/);
    await rename(`${mount}.away`, mount);
    expect(await firstMessage(settings)).toBe('kept');
  });

  test("refuses to start without its journal's own disk", async (context) => {
    const mount = join((await brokerSite(context)).dataPath, 'mount');
    const settings = { system: { dataLogPath: mount } };
    const { start, firstMessage } = await used(context, settings);
    await rename(mount, `${mount}.away`);
    await expect(start(settings)).rejects.toThrow(/journal .* is missing.*--accept-data-loss/);
    await rename(`${mount}.away`, mount);
    expect(await firstMessage(settings)).toBe('kept');
  });

  test('a loss after a registry was adopted moves offsets past those of the losses before', async (context) => {
    const { start, dataPath } = await used(context);
    const offsetAfterLoss = async (settings) => {
      await rm(join(dataPath, 'broker-0'), { recursive: true });
      const { broker, connect } = await start(settings, { acceptDataLoss: true });
      const offset = await (await topicOn(await connect())).produce(batchOf(['new']));
      await broker.close();
      return offset;
    };
    expect(await offsetAfterLoss({})).toBe(2 ** 46);
    const elsewhere = { zookeeper: { 'zk.zkConnect': freshRoot() } };
    await (await start(elsewhere, { adoptRegistry: true })).broker.close();
    expect(await offsetAfterLoss(elsewhere)).toBe(2 * 2 ** 46);
  });

  test('that listens on loopback refuses a remote name or peer, and prints the lines to add', async (context) => {
    const { start, zookeeper } = await used(context);
    // Reserved for documentation. Each is refused by its address alone, before any connection.
    const remote = '192.0.2.1';
    const lines = '[system]\ntrustedNetwork=true';
    await expect(start({ system: { hostName: remote } })).rejects.toThrow(lines);
    const registry = await openRegistry(context, { zookeeper });
    const node = { host: remote, port: 1, httpPort: 1, replicaId: 0, storageId: 's', epoch: 1 };
    await registry.create('/brokers/ids/9', JSON.stringify(node));
    await expect(start()).rejects.toThrow(/broker 9 is on another machine/);
  });

  test('refuses more topics than ZooKeeper could end its session with', async (context) => {
    const { start } = await brokerSite(context);
    const names = Array.from({ length: 1700 }, (_, n) => `${n}`.padEnd(200, '/'));
    await expect(start({ topics: Object.fromEntries(names.map((name) => [name, {}])) })).rejects.toThrow(
      'bytes in ZooKeeper, and the limit is 1000000',
    );
  });

  test('refuses more partitions than its limit', async (context) => {
    const { start } = await brokerSite(context);
    const { connect } = await start({
      topics: { a: { numPartitions: 6000 }, 'b*': { numPartitions: 5000 } },
    });
    await expect(topicOn(await connect(), 'b')).rejects.toThrow('11000 partitions, and the limit is 10000');
  });
});
