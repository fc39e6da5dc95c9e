import { waitAtMost } from '@metaq/common/async';
import {
  type ClientOptions,
  type CloseOptions,
  ClusterClient,
  type Health,
  healthOf,
  readClientOptions,
  readCloseOptions,
} from '@metaq/common/client';
import { MetaqError } from '@metaq/common/protocol';
import {
  type BrokerRemoval,
  type RemoveBrokerOptions,
  type ReplicaReload,
  type ReplicaRemoval,
  reloadBrokers,
  removeBroker,
  removeReplica,
} from './brokers/changes.ts';
import { type BrokerInfo, listBrokers } from './brokers/describe.ts';
import { cancelDrain, type DrainOptions, type DrainStatus, drainBroker } from './brokers/drain.ts';
import { type Browsed, type BrowseOptions, browse } from './browse/browse.ts';
import { DeadLetterCounter, type GroupLetters } from './dead-letters/counter.ts';
import {
  cancelRedrive,
  type RedriveCancellation,
  type RedriveOptions,
  type RedriveResult,
  redriveGroup,
} from './dead-letters/redrive.ts';
import type { Execution } from './execution.ts';
import {
  deleteGroup,
  type GroupDeletion,
  type GroupReset,
  type ResetOptions,
  resetGroup,
} from './groups/changes.ts';
import { describeGroup, type GroupDescription, type GroupInfo, listGroups } from './groups/describe.ts';
import { diagnoseGroup, type GroupDiagnosis } from './lag/diagnose-group.ts';
import { checkAdmin } from './queries/requests.ts';
import { type BrokerSurvey, type SurveyedGroup, surveyBrokers, surveyGroups } from './survey.ts';
import {
  configureTopic,
  deleteTopic,
  type TopicChange,
  type TopicDeletion,
  type TopicSettings,
} from './topics/changes.ts';
import { describeTopic, listTopics, type TopicDescription, type TopicInfo } from './topics/describe.ts';
import {
  abortTransaction,
  commitTransaction,
  listTransactions,
  type TransactionInfo,
} from './transactions.ts';

/** Creates an admin client, and resolves once it is connected to ZooKeeper. */
export async function createAdmin(options?: ClientOptions): Promise<Admin> {
  return new Admin(await ClusterClient.open(readClientOptions('createAdmin', options, {})));
}

/** Inspects and changes a cluster. Every result is plain JSON, with `null` for a value that cannot be known now. */
export class Admin implements AsyncDisposable {
  readonly #cluster: ClusterClient;
  readonly #letterCounter = new DeadLetterCounter();
  readonly #calls = new Set<Promise<unknown>>();
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(cluster: ClusterClient) {
    this.#cluster = cluster;
  }

  /** Lists every broker that has joined the cluster, running or not, with its replicas. */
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

  /** Removes a stopped broker from ZooKeeper. Its data folders are left as they are. */
  removeBroker(brokerId: number, options?: RemoveBrokerOptions): Promise<BrokerRemoval> {
    return this.#callAsAdmin((cluster) => removeBroker(cluster, brokerId, options));
  }

  /** Removes a replica, unless it leads or is the only one in sync. A running replica stops when it is removed. */
  removeReplica(brokerId: number, replicaId: number, options?: Execution): Promise<ReplicaRemoval> {
    return this.#callAsAdmin((cluster) => removeReplica(cluster, brokerId, replicaId, options));
  }

  /** Makes each replica of one broker, or of all brokers, read its server.ini again. */
  reloadBrokers(brokerId?: number): Promise<ReplicaReload[]> {
    return this.#call((cluster) => reloadBrokers(cluster, brokerId));
  }

  topics(): Promise<TopicInfo[]> {
    return this.#call(listTopics);
  }

  describeTopic(topic: string): Promise<TopicDescription> {
    return this.#call((cluster) => describeTopic(cluster, topic));
  }

  /** Creates a topic on every broker, including those that join later. Its settings override server.ini. */
  createTopic(topic: string, settings: TopicSettings = {}): Promise<TopicChange> {
    return this.#call((cluster) => configureTopic(cluster, topic, settings, { isNew: true }));
  }

  alterTopic(topic: string, settings: TopicSettings): Promise<TopicChange> {
    return this.#call((cluster) => configureTopic(cluster, topic, settings, { isNew: false }));
  }

  /** Deletes a topic's messages on every replica, and every group's offsets in it. No group may be reading it. */
  deleteTopic(topic: string, options?: Execution): Promise<TopicDeletion> {
    return this.#callAsAdmin((cluster) => deleteTopic(cluster, topic, options));
  }

  /** Reads some messages, by offset, time or key. No group's offsets move. */
  browse(topic: string, options?: BrowseOptions): Promise<Browsed> {
    return this.#call((cluster) => browse(cluster, topic, options));
  }

  /** Lists every group, with its lag in each of its topics. */
  groups(): Promise<GroupInfo[]> {
    return this.#call(listGroups);
  }

  /** Describes a group's members, and the owner, offset and lag of each of its partitions. */
  describeGroup(group: string): Promise<GroupDescription> {
    return this.#call((cluster) => describeGroup(cluster, group));
  }

  /** Explains why a group lags. If the answer depends on message rates, it measures them for three seconds. */
  diagnoseGroup(group: string): Promise<GroupDiagnosis> {
    return this.#call((cluster) => diagnoseGroup(cluster, group));
  }

  /** @internal */
  diagnoseGroupIn(group: string, isVisible: (topic: string) => boolean): Promise<GroupDiagnosis> {
    return this.#call((cluster) => diagnoseGroup(cluster, group, isVisible));
  }

  /** Makes a group's members deliver each of its dead letters once more. No other group receives them. */
  redriveGroup(group: string, options?: RedriveOptions): Promise<RedriveResult> {
    return this.#callAsAdmin((cluster) => redriveGroup(cluster, group, options));
  }

  /** Stops a redrive once the running handlers have finished. The remaining dead letters stay for the next redrive. */
  cancelRedrive(group: string): Promise<RedriveCancellation> {
    return this.#callAsAdmin((cluster) => cancelRedrive(cluster, group));
  }

  /** Moves a group's offsets. It fails while any member of the group is reading the topics concerned. */
  resetGroup(group: string, options: ResetOptions): Promise<GroupReset> {
    return this.#callAsAdmin((cluster) => resetGroup(cluster, group, options));
  }

  /** Deletes the offsets and settings of a group that has no members. Its dead letters stay. */
  deleteGroup(group: string, options?: Execution): Promise<GroupDeletion> {
    return this.#callAsAdmin((cluster) => deleteGroup(cluster, group, options));
  }

  /** Lists the transactions that are open, prepared, or committed but not yet applied by every broker. */
  transactions(): Promise<TransactionInfo[]> {
    return this.#callAsAdmin(listTransactions);
  }

  /** Commits a prepared transaction, and resolves once its messages are in their partitions. */
  commitTransaction(id: string): Promise<void> {
    return this.#callAsAdmin((cluster) => commitTransaction(cluster, id));
  }

  /** Aborts an open or a prepared transaction. */
  abortTransaction(id: string): Promise<void> {
    return this.#callAsAdmin((cluster) => abortTransaction(cluster, id));
  }

  /** @internal */
  surveyBrokers(nowMs?: () => number): Promise<BrokerSurvey> {
    return this.#call((cluster) => surveyBrokers(cluster, nowMs));
  }

  /** @internal */
  surveyGroups(): Promise<SurveyedGroup[]> {
    return this.#call(surveyGroups);
  }

  /** @internal */
  countLetters(): Promise<GroupLetters[]> {
    return this.#call((cluster) => this.#letterCounter.count(cluster));
  }

  health(): Health {
    return healthOf(this.#closing ? [{ reason: 'The admin client is closed.' }] : this.#cluster.problems());
  }

  /** Waits up to `timeoutMs` for the calls in progress, and then closes the connections. */
  async close(options?: CloseOptions): Promise<void> {
    const { timeoutMs } = readCloseOptions(options);
    const calls = Promise.allSettled(this.#calls);
    this.#closing ??= waitAtMost(timeoutMs, calls, { ref: false }).then(() => this.#cluster.close());
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Checks first that the user is an admin, for calls that read or write ZooKeeper before they ask any broker. */
  #callAsAdmin<T>(work: (cluster: ClusterClient) => Promise<T>): Promise<T> {
    return this.#call((cluster) => checkAdmin(cluster).then(() => work(cluster)));
  }

  /** Syncs with ZooKeeper before `work`, so that each call sees everything that was written before it. */
  async #call<T>(work: (cluster: ClusterClient) => Promise<T>): Promise<T> {
    if (this.#closing) throw new MetaqError('CLOSED', 'The admin client is closed.');
    const call = this.#cluster.routes.refreshBrokers().then(() => work(this.#cluster));
    this.#calls.add(call);
    return call.finally(() => this.#calls.delete(call));
  }
}
