import { startZooKeeper } from '../../packages/testing/src/zookeeper/index.ts';

/** Starts the run's one shared ZooKeeper. The workers inherit its address. */
export default async function setup() {
  const before = process.env.METAQ_LOCAL_ZOOKEEPER;
  const zookeeper = await startZooKeeper({ install: true });
  process.env.METAQ_LOCAL_ZOOKEEPER = zookeeper.address;
  return async () => {
    if (before === undefined) delete process.env.METAQ_LOCAL_ZOOKEEPER;
    else process.env.METAQ_LOCAL_ZOOKEEPER = before;
    await zookeeper.close();
  };
}
