export { type LocalZooKeeper, startZooKeeper, type ZooKeeperOptions } from './local-zookeeper.ts';
