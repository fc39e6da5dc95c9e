import { KeyOwnershipHistory } from '@metaq/common/protocol';
import { codecs, paths, readNode, updateNode } from '@metaq/common/zookeeper';
import { expect, test } from 'vitest';
import { batchWith } from '../../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../../test/support/embedded-broker.ts';
import { openRegistry, until } from '../../../../../test/support/registry.ts';
import { MAX_GENERATIONS } from './layout-changes.ts';

function keyed(sequence, generation) {
  return batchWith([{ value: 'value', key: 'k' }], {
    producerId: 7,
    sequence,
    lowestAwaited: 0,
    extensions: { generation },
  });
}

async function pinnedScene(context, settings = {}) {
  const site = await brokerSite(context);
  const { broker, connect } = await site.start(settings);
  const connection = await connect();
  const topic = await topicOn(connection);
  await connection.request('pinKeys', { topic: 't' });
  const registry = await openRegistry(context, { zookeeper: site.zookeeper });
  return {
    ...{ site, broker, topic, registry },
    history: async () =>
      KeyOwnershipHistory.of((await readNode(registry, paths.topic('t'), codecs.topic)).value.keys),
    setKeys: (generations) =>
      updateNode(registry, paths.topic('t'), codecs.topic, (node) => ({
        ...node,
        keys: { ...node.keys, generations },
      })),
    async addBroker() {
      await site.start({ system: { brokerId: 1 } });
    },
  };
}

test.concurrent('a seal refuses older generations, after a restart too, and still answers a duplicate', async (context) => {
  const { site, broker, topic, history, addBroker, setKeys } = await pinnedScene(context);
  expect(await topic.produce(keyed(0, 1))).toBe(0);
  await addBroker();
  await until(async () => expect((await history()).latest.seals).toEqual({ '0-0': 1 }));
  expect(await topic.produce(keyed(1, 1))).toMatchObject({ code: 'KEYS_MOVED' });

  await broker.close();
  // As if it had stopped between the commit and the entry in the layout.
  await setKeys([{ partitions: ['0-0'] }, { partitions: ['0-0', '1-0'] }]);
  const again = await topicOn(await (await site.start()).connect());
  expect(await again.produce(keyed(1, 1))).toMatchObject({ code: 'KEYS_MOVED' });
  expect(await again.produce(keyed(0, 1))).toBe(0);
  expect(await again.produce(keyed(1, 2))).toBe(2);
  await until(async () => expect((await history()).latest.seals).toEqual({ '0-0': 1 }));
});

test.concurrent('a full layout forgets its oldest seals only once every group has passed them', async (context) => {
  const { site, registry, history, addBroker, setKeys } = await pinnedScene(context);
  await registry.ensure(paths.offsets('slow', 't'));
  const turns = Array.from({ length: MAX_GENERATIONS - 1 }, (_, turn) =>
    turn % 2 === 0
      ? { partitions: ['0-0'], seals: { '9-0': 5 } }
      : { partitions: ['9-0'], seals: { '0-0': 0 } },
  );
  await setKeys([{ partitions: ['9-0'] }, ...turns]);
  await addBroker();
  await until(async () => expect((await history()).latest.generation).toBe(MAX_GENERATIONS + 1));
  await until(async () => expect((await history()).unsealed.size).toBe(0));

  await site.start({ system: { brokerId: 2 } });
  await until(() => expect(site.logged.join()).toContain('group "slow" has not read past its oldest change'));
  expect(await history()).toMatchObject({ folded: 1, latest: { generation: MAX_GENERATIONS + 1 } });
  await registry.create(paths.offset('slow', 't', '9-0'), '5');
  await until(async () =>
    expect(new Set((await history()).owners())).toEqual(new Set(['0-0', '1-0', '2-0'])),
  );
  expect((await history()).changes).toHaveLength(MAX_GENERATIONS);
});

test.concurrent('a seal that retention has deleted still reaches a new replica', async (context) => {
  const topics = { '*': { deletePolicy: 'delete,1s', deleteWhen: '* * * * * ?' } };
  const { site, broker, topic, history, addBroker } = await pinnedScene(context, { topics });
  await topic.produce(keyed(0, 1));
  await addBroker();
  await until(async () => expect((await history()).latest.seals).toEqual({ '0-0': 1 }));
  await until(async () =>
    expect((await topic.fetch([0])).reply.partitions[0][5]).toMatchObject({ toOffset: 2 }),
  );

  const replica = await site.start({ system: { replicaId: 1 } });
  await until(() => expect(replica.broker.readiness()).toEqual({ ready: true }));
  await broker.close();
  const copy = await until(async () => topicOn(await replica.connect()));
  await until(async () => expect(await copy.produce(keyed(1, 1))).toMatchObject({ code: 'KEYS_MOVED' }));
  expect(await copy.produce(keyed(0, 1))).toBe(0);
  // A replica that had to seal again would have used this offset for that.
  expect(await copy.produce(keyed(1, 2))).toBe(2);
});
