import { createHash } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { BrokerConnection } from '@metaq/common/client';
import { codecs, paths, readNode } from '@metaq/common/zookeeper';
import type { Settings } from '@metaq/testing';
import { expect, type TestContext } from 'vitest';
import { topicOn } from './embedded-broker.ts';
import { until } from './registry.ts';
import { steadyLoad } from './steady-load.ts';
import { WiredCluster, type WiredReplica } from './wired-cluster.ts';

export const SESSION_MS = 2000;

/** Broker 0 as a set of real processes, and a load that starts with the first call of `flows`. */
export async function replicaScene(context: TestContext, size: number, settings: Settings = {}) {
  const wired = await WiredCluster.start({
    settings: {
      zookeeper: { 'zk.zkSessionTimeoutMs': SESSION_MS },
      ...settings,
      system: { numPartitions: 2, ...settings.system },
    },
  });
  context.onTestFinished(() => wired.close());
  const set = await wired.addSet(size);
  const load = await steadyLoad(context, wired.cluster.zookeeper);
  return {
    ...load,
    wired,
    set,
    allInSync: () => Promise.all(set.map(({ process }) => process.inSync())),
    /** The set's node, with replica ids in place of storage ids. */
    async standing() {
      const { leader, inSync, members } = (
        await readNode(load.registry, paths.replicaSet(0), codecs.replicaSet)
      ).value;
      const idOf = (name) => Number(Object.keys(members).find((id) => members[id].storageId === name));
      return { leader: idOf(leader), inSync: inSync.map(idOf).sort() };
    },
    /** A topic on a connection straight to this replica, which no client's retry comes between. */
    async topicAt({ process }: WiredReplica, topic: string) {
      const connection = new BrokerConnection({ host: '127.0.0.1', port: process.port });
      context.onTestFinished(() => connection.close());
      await connection.greeting;
      return topicOn(connection, topic);
    },
  };
}

export async function segmentsOf(dataFolder: string) {
  const folder = join(dataFolder, 'topics');
  const names = await readdir(folder, { recursive: true });
  return names.flatMap((name) => (name.endsWith('.log') ? [join(folder, name)] : [])).sort();
}

/** Waits until these data folders hold the same messages, byte for byte. */
export function untilIdentical(...dataFolders: string[]) {
  const digestOf = async (folder: string) => {
    const files = await Promise.all((await segmentsOf(folder)).map((path) => readFile(path)));
    expect(files).not.toEqual([]);
    return createHash('sha256').update(Buffer.concat(files)).digest('hex');
  };
  return until(async () => expect(new Set(await Promise.all(dataFolders.map(digestOf))).size).toBe(1));
}
