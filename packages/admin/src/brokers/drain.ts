import { isDeepStrictEqual } from 'node:util';
import { sleep } from '@metaq/common/async';
import { A_FLAG, A_FUNCTION, A_SIGNAL, type ClusterClient, readOptions } from '@metaq/common/client';
import { hasCode, MetaqError, quote, routesKeysByNumber } from '@metaq/common/protocol';
import {
  checkNothingUnread,
  codecs,
  type DrainNode,
  type LeavingMessages,
  paths,
  readNode,
  repeatIfLost,
  type ZNodeClient,
} from '@metaq/common/zookeeper';
import { readBrokerIds, readChildren } from '../queries/nodes.ts';
import { askAnyLeader } from '../queries/requests.ts';

export interface DrainStatus {
  brokerId: number;
  state: 'serving' | 'draining' | 'drained';
  /** Each sentence names one thing that the drain is waiting for. */
  waitingFor: string[];
  /** The messages that leave the cluster with the broker. It is `null` until the drain waits for nothing else. */
  leaving: LeavingMessages | null;
}

export interface DrainOptions {
  /** Whether to resolve only once the broker is drained. True by default. */
  wait?: boolean | undefined;
  /** Lets the drain end though the broker holds messages of topics that no group reads. */
  acceptDataLoss?: boolean | undefined;
  /** Called whenever what the drain waits for has changed. */
  onProgress?: ((status: DrainStatus) => void) | undefined;
  /** Aborting it stops the wait. The drain itself goes on. */
  signal?: AbortSignal | undefined;
}

const RULES = { wait: A_FLAG, acceptDataLoss: A_FLAG, onProgress: A_FUNCTION, signal: A_SIGNAL };
const POLL_MS = 250;

/** Starts a drain and polls its status. The broker does the work, so the drain goes on if this client exits. */
export async function drainBroker(
  cluster: ClusterClient,
  brokerId: number,
  given?: DrainOptions,
): Promise<DrainStatus> {
  const options = readOptions('drainBroker', given, RULES);
  const { wait = true, acceptDataLoss: acceptsLoss, onProgress, signal } = options;
  const { registry } = cluster;
  await checkBrokerExists(registry, brokerId);
  if (!(await registry.read(paths.drain(brokerId)))) await checkSuccessors(registry, brokerId);
  await askAnyLeader(cluster, 'setDrain', { brokerId, isDraining: true, acceptsLoss, wantsRecount: wait });
  // The broker may have written through another ZooKeeper server, which this client's server may lag behind.
  await repeatIfLost(() => registry.sync());

  let reported: DrainStatus | undefined;
  for (;;) {
    const status = await readStatus(cluster, brokerId).catch((error) => {
      if (reported && hasCode(error, 'ZOOKEEPER_UNAVAILABLE')) return reported;
      throw error;
    });
    if (status.state === 'serving')
      throw new MetaqError('ABORTED', `The drain of broker ${brokerId} was cancelled.`);
    if (status.state === 'drained' || !wait) return status;
    // This throws, but the drain goes on, and ends by itself if the unread messages expire or a group reads them.
    if (status.leaving) checkNothingUnread(brokerId, status.leaving);
    if (!isDeepStrictEqual(status, reported)) onProgress?.(status);
    reported = status;
    await sleep(POLL_MS, { signal }).catch((cause) => {
      throw new MetaqError('ABORTED', `Stopped waiting. The drain of broker ${brokerId} goes on.`, { cause });
    });
  }
}

/** Puts a broker back in service, whether or not its drain has ended. */
export async function cancelDrain(cluster: ClusterClient, brokerId: number): Promise<DrainStatus> {
  await checkBrokerExists(cluster.registry, brokerId);
  await askAnyLeader(cluster, 'setDrain', { brokerId, isDraining: false });
  return { brokerId, state: 'serving', waitingFor: [], leaving: null };
}

export function stateOf(node: DrainNode | undefined): DrainStatus['state'] {
  if (!node) return 'serving';
  return node.isDone ? 'drained' : 'draining';
}

async function readStatus({ registry, routes }: ClusterClient, brokerId: number): Promise<DrainStatus> {
  const node = (await readNode(registry, paths.drain(brokerId), codecs.drain))?.value;
  const leaving = node?.leaving ?? null;
  if (!node || node.isDone) return { brokerId, state: stateOf(node), waitingFor: [], leaving };
  const isUp = routes.brokers.get(brokerId)?.registered;
  const waitingFor = isUp ? node.waitingFor : [`Broker ${brokerId} is down, and must run to be drained.`];
  return { brokerId, state: 'draining', waitingFor, leaving };
}

async function checkBrokerExists(tree: ZNodeClient, brokerId: number): Promise<void> {
  const known = await readBrokerIds(tree);
  if (known.includes(brokerId)) return;
  const hint = known.length > 0 ? ` The brokers are ${known.join(', ')}.` : '';
  throw new MetaqError('UNKNOWN_BROKER', `There is no broker ${JSON.stringify(brokerId)}.${hint}`);
}

/** Refuses a drain that would leave a topic with no writable partition. */
async function checkSuccessors(tree: ZNodeClient, brokerId: number): Promise<void> {
  const leaving = new Set([String(brokerId), ...(await tree.children(paths.drains))]);
  for (const [topic, { brokers, numbering }] of await readChildren(tree, paths.topics, codecs.topic)) {
    const hasSuccessor = Object.entries(brokers).some(
      ([id, { writable }]) => writable > 0 && !leaving.has(id),
    );
    // No other broker can succeed to a fixed topic's partitions, which the broker says in its own refusal.
    if (hasSuccessor || routesKeysByNumber(numbering) || !brokers[brokerId]?.writable) continue;
    throw new MetaqError(
      'INVALID_OPTION',
      `Only broker ${brokerId} takes messages for the topic ${quote(topic)}. Add that topic to another broker first.`,
    );
  }
}
