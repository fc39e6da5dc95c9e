import { setTimeout as sleep } from 'node:timers/promises';
import {
  A_FLAG,
  type ClientOptions,
  type CloseOptions,
  Cluster,
  checkOptions,
  type Health,
  healthOf,
  readClientOptions,
  readCloseOptions,
} from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import { type BrokerInfo, listBrokers } from './brokers.ts';
import { cancelDrain, type DrainOptions, type DrainStatus, drainBroker } from './drain.ts';
import { describeGroup, type GroupDescription, type GroupInfo, listGroups } from './groups.ts';
import { type RedriveOptions, type RedriveResult, redriveGroup } from './redrive.ts';
import { describeTopic, listTopics, type TopicDescription, type TopicInfo } from './topics.ts';

/** Resolves once ZooKeeper has answered. */
export async function createAdmin(options?: ClientOptions): Promise<Admin> {
  return new Admin(await Cluster.open(readClientOptions('createAdmin', options, {})));
}

/** Looks at a cluster and changes it. Every result is plain JSON, with `null` for what cannot be known now. */
export class Admin implements AsyncDisposable {
  readonly #cluster: Cluster;
  readonly #calls = new Set<Promise<unknown>>();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  /** Every broker that has joined, up or not, with its replicas. */
  brokers(): Promise<BrokerInfo[]> {
    return this.#call(listBrokers);
  }

  /** Moves a broker's keys and new messages to the others. Resolves once every group has read what it holds. */
  drainBroker(brokerId: number, options?: DrainOptions): Promise<DrainStatus> {
    return this.#call((cluster) => drainBroker(cluster, brokerId, options));
  }

  /** Puts a broker back in service, during its drain or after it. */
  cancelDrain(brokerId: number): Promise<DrainStatus> {
    return this.#call((cluster) => cancelDrain(cluster, brokerId));
  }

  topics(): Promise<TopicInfo[]> {
    return this.#call(listTopics);
  }

  describeTopic(topic: string): Promise<TopicDescription> {
    return this.#call((cluster) => describeTopic(cluster, topic));
  }

  /** Every group, with its lag in each of its topics. */
  groups(): Promise<GroupInfo[]> {
    return this.#call(listGroups);
  }

  /** A group's members, and the owner, offset and lag of each partition. */
  describeGroup(group: string): Promise<GroupDescription> {
    return this.#call((cluster) => describeGroup(cluster, group));
  }

  /** Has a group's members deliver its dead letters again, each one once. No other group sees them. */
  async redriveGroup(group: string, options?: RedriveOptions): Promise<RedriveResult> {
    checkOptions<RedriveOptions>('redriveGroup', options, { execute: A_FLAG });
    return this.#call((cluster) => redriveGroup(cluster, group, options?.execute ?? false));
  }

  health(): Health {
    return healthOf(this.#closing ? [{ reason: 'The admin client is closed.' }] : this.#cluster.problems());
  }

  /** Lets the calls under way finish, for `timeoutMs` at most. */
  async close(options?: CloseOptions): Promise<void> {
    const { timeoutMs } = readCloseOptions(options);
    this.#closing ??= Promise.race([
      Promise.allSettled(this.#calls),
      sleep(timeoutMs, undefined, { ref: false }),
    ]).then(() => this.#cluster.close());
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Each call sees all that was written to ZooKeeper before it. */
  async #call<T>(work: (cluster: Cluster) => Promise<T>): Promise<T> {
    if (this.#closing) throw new MetaqError('CLOSED', 'The admin client is closed.');
    const call = this.#cluster.routes.refreshBrokers().then(() => work(this.#cluster));
    this.#calls.add(call);
    return call.finally(() => this.#calls.delete(call));
  }
}
