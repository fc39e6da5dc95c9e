import { sleep } from '@metaq/common/async';
import {
  type ClientOptions,
  type CloseOptions,
  Cluster,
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
import { type GroupLetters, LetterCounter } from './dead-letters/counter.ts';
import { type RedriveOptions, type RedriveResult, redriveGroup } from './dead-letters/redrive.ts';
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
import { cancelRedrive, type RedriveCancellation } from './redrive-cancellation.ts';
import { type BrokerSurvey, type SurveyedGroup, surveyBrokers, surveyGroups } from './survey.ts';
import {
  configureTopic,
  deleteTopic,
  type Execution,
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

/** Resolves once ZooKeeper has answered. */
export async function createAdmin(options?: ClientOptions): Promise<Admin> {
  return new Admin(await Cluster.open(readClientOptions('createAdmin', options, {})));
}

/** Looks at a cluster and changes it. Every result is plain JSON, with `null` for what cannot be known now. */
export class Admin implements AsyncDisposable {
  readonly #cluster: Cluster;
  readonly #letterCounter = new LetterCounter();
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

  /** Takes a broker that is down out of the registry. Its data folders are left as they are. */
  removeBroker(brokerId: number, options?: RemoveBrokerOptions): Promise<BrokerRemoval> {
    return this.#callAsAdmin((cluster) => removeBroker(cluster, brokerId, options));
  }

  /** Takes a replica out of its set, unless it leads or no other is in sync. If it is running, it stops. */
  removeReplica(brokerId: number, replicaId: number, options?: Execution): Promise<ReplicaRemoval> {
    return this.#callAsAdmin((cluster) => removeReplica(cluster, brokerId, replicaId, options));
  }

  /** Has each replica of one broker, or of all, read its server.ini again. */
  reloadBrokers(brokerId?: number): Promise<ReplicaReload[]> {
    return this.#call((cluster) => reloadBrokers(cluster, brokerId));
  }

  topics(): Promise<TopicInfo[]> {
    return this.#call(listTopics);
  }

  describeTopic(topic: string): Promise<TopicDescription> {
    return this.#call((cluster) => describeTopic(cluster, topic));
  }

  /** Creates a topic on every broker, those that come later too. Its settings go before server.ini's. */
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

  /** Every group, with its lag in each of its topics. */
  groups(): Promise<GroupInfo[]> {
    return this.#call(listGroups);
  }

  /** A group's members, and the owner, offset and lag of each partition. */
  describeGroup(group: string): Promise<GroupDescription> {
    return this.#call((cluster) => describeGroup(cluster, group));
  }

  /** Why a group lags, if it does. Where that depends on rates, it measures them for three seconds. */
  diagnoseGroup(group: string): Promise<GroupDiagnosis> {
    return this.#call((cluster) => diagnoseGroup(cluster, group));
  }

  /** @internal */
  diagnoseGroupIn(group: string, isVisible: (topic: string) => boolean): Promise<GroupDiagnosis> {
    return this.#call((cluster) => diagnoseGroup(cluster, group, isVisible));
  }

  /** Has a group's members deliver its dead letters again, each one once. No other group sees them. */
  redriveGroup(group: string, options?: RedriveOptions): Promise<RedriveResult> {
    return this.#callAsAdmin((cluster) => redriveGroup(cluster, group, options));
  }

  /** Stops a redrive after the letters that handlers have in hand. The others stay, for the next one. */
  cancelRedrive(group: string): Promise<RedriveCancellation> {
    return this.#callAsAdmin((cluster) => cancelRedrive(cluster, group));
  }

  /** Moves a group's offsets. None of its members may be reading those topics. */
  resetGroup(group: string, options: ResetOptions): Promise<GroupReset> {
    return this.#callAsAdmin((cluster) => resetGroup(cluster, group, options));
  }

  /** Forgets a group that has no members, so that it would start afresh. Its dead letters stay. */
  deleteGroup(group: string, options?: Execution): Promise<GroupDeletion> {
    return this.#callAsAdmin((cluster) => deleteGroup(cluster, group, options));
  }

  /** The transactions that are open, prepared, or committed and not yet applied by every broker. */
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
  surveyBrokers(): Promise<BrokerSurvey> {
    return this.#call(surveyBrokers);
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

  /** Lets the calls under way finish, for `timeoutMs` at most. */
  async close(options?: CloseOptions): Promise<void> {
    const { timeoutMs } = readCloseOptions(options);
    this.#closing ??= Promise.race([Promise.allSettled(this.#calls), sleep(timeoutMs, { ref: false })]).then(
      () => this.#cluster.close(),
    );
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** For a call that would get somewhere, if only to a preview, before any broker had judged its user. */
  #callAsAdmin<T>(work: (cluster: Cluster) => Promise<T>): Promise<T> {
    return this.#call((cluster) => checkAdmin(cluster).then(() => work(cluster)));
  }

  /** Each call sees all that was written to ZooKeeper before it. */
  async #call<T>(work: (cluster: Cluster) => Promise<T>): Promise<T> {
    if (this.#closing) throw new MetaqError('CLOSED', 'The admin client is closed.');
    const call = this.#cluster.routes.refreshBrokers().then(() => work(this.#cluster));
    this.#calls.add(call);
    return call.finally(() => this.#calls.delete(call));
  }
}
