import { clearTimeout, setTimeout } from '@metaq/common/async';
import { type BrokerConnection, type ClusterClient, isAccessFailure } from '@metaq/common/client';
import { MetaqError, parsePartition, quote, type ReplyOf } from '@metaq/common/protocol';
import {
  ASK_AGAIN_MS,
  type ClusterView,
  type Discovery,
  type DiscoveryResult,
  mostInformative,
  noBrokerTakes,
  SLOW_BROKER_WAIT_MS,
} from './discovery.ts';

export function zooKeeperView(cluster: ClusterClient): ClusterView {
  return {
    link: (brokerId) => cluster.link(brokerId),
    hasStandby: (brokerId) => cluster.hasStandby(brokerId),
    isExploring: false,
    isRegistered: (brokerId) => cluster.routes.brokers.get(brokerId)?.registered === true,
    isSearchingFor: () => false,
    onChange: (listener) => cluster.on('change', listener),
    discover: (topic, onChange) => new ZooKeeperDiscovery(cluster, topic, onChange),
    unwatch: (topic) => cluster.routes.unwatch(topic),
    canReadRoutes: () => cluster.registry.connected,
    withZooKeeper: () => cluster,
    problems: () => cluster.problems(),
    close: () => cluster.close(),
  };
}

interface OpenTopicCall {
  /** A restarted broker may have another server.ini, so the request is repeated on each new connection. */
  connection: BrokerConnection;
  answer?: ReplyOf<'openTopic'> | MetaqError;
}

/** Reads a topic's route from ZooKeeper, and asks each broker that has no partition of the topic to create some. */
class ZooKeeperDiscovery implements Discovery {
  readonly #cluster: ClusterClient;
  readonly #name: string;
  readonly #onChange: () => void;
  readonly #calls = new Map<number, OpenTopicCall>();
  #reading: 'due' | 'begun' | 'done' | MetaqError = 'due';
  #topicId: number | undefined;
  #slowBrokerTimer: NodeJS.Timeout | undefined;
  /** This is false at first, since a route that lacks a broker may belong to a topic that is still being created. */
  #acceptsPartialRoute = false;

  constructor(cluster: ClusterClient, name: string, onChange: () => void) {
    this.#cluster = cluster;
    this.#name = name;
    this.#onChange = onChange;
  }

  get isListed(): boolean {
    return this.#cluster.routes.topic(this.#name) !== undefined;
  }

  check(): DiscoveryResult {
    if (this.#reading === 'due') this.#read();
    if (this.#reading instanceof MetaqError) return this.#refuse(this.#reading);
    if (this.#reading !== 'done')
      return waiting(`The topic ${quote(this.#name)} has not been read from ZooKeeper yet.`);

    const { routes } = this.#cluster;
    const route = routes.topic(this.#name);
    // The brokers' answers about a deleted topic do not apply to a new topic with the same name.
    if (this.#topicId !== undefined && this.#topicId !== route?.id) this.#calls.clear();
    this.#topicId = route?.id;
    const serving = new Set(route?.writable.map((partition) => parsePartition(partition).brokerId));
    const others = [...routes.brokers.values()].filter(
      ({ id, registered }) => registered && !serving.has(id),
    );
    const answers = others.map(({ id }) => this.#answerOf(id));

    if (route && serving.size > 0) {
      const isAsking = others.some(
        ({ id }, index) => typeof answers[index] === 'string' && this.#cluster.link(id).status !== 'down',
      );
      if (isAsking && !this.#acceptsPartialRoute) return this.#waitForSlowBrokers();
      this.#acceptsPartialRoute = true;
      return { status: 'found', route };
    }
    if (others.length === 0) return waiting(`No broker is registered at ${this.#cluster.registry.address}.`);
    const unanswered = answers.find((answer) => typeof answer === 'string');
    if (unanswered !== undefined) return waiting(unanswered);
    return this.#refuse(mostInformative(answers as MetaqError[]));
  }

  close(): void {
    clearTimeout(this.#slowBrokerTimer);
  }

  #read(): void {
    this.#reading = 'begun';
    const conclude = (reading: 'due' | 'done' | MetaqError): void => {
      this.#reading = reading;
      this.#onChange();
    };
    this.#cluster.routes.watch(this.#name).then(
      () => conclude('done'),
      (error) => {
        if (error instanceof MetaqError && !error.retriable) conclude(error);
        else setTimeout(conclude, ASK_AGAIN_MS, 'due').unref();
      },
    );
  }

  /** Returns the broker's final reason for taking no messages, or a sentence about why its answer is not known yet. */
  #answerOf(brokerId: number): MetaqError | string {
    const link = this.#cluster.link(brokerId);
    if (link.status === 'down') return isAccessFailure(link.reason) ? link.reason : link.reason.message;
    if (link.status === 'up' && this.#calls.get(brokerId)?.connection !== link.connection) {
      this.#ask(brokerId, link.connection);
    }
    const answer = this.#calls.get(brokerId)?.answer;
    if (answer === undefined) return `Broker ${brokerId} has not answered.`;
    if (answer instanceof MetaqError) return answer.retriable ? answer.message : answer;
    if (answer.writable > 0) return `ZooKeeper does not list the partitions of broker ${brokerId}.`;
    return noBrokerTakes(this.#name);
  }

  #ask(brokerId: number, connection: BrokerConnection): void {
    const call: OpenTopicCall = { connection };
    this.#calls.set(brokerId, call);
    const note = (answer: OpenTopicCall['answer']): void => {
      call.answer = answer;
      this.#onChange();
    };
    const forget = (): void => {
      if (this.#calls.get(brokerId) === call) this.#calls.delete(brokerId);
      this.#onChange();
    };
    connection.request('openTopic', { topic: this.#name }).then(
      ({ reply }) => note(reply),
      (error: MetaqError) => {
        if (error.retriable) setTimeout(forget, ASK_AGAIN_MS).unref();
        note(error);
      },
    );
  }

  #waitForSlowBrokers(): DiscoveryResult {
    this.#slowBrokerTimer ??= setTimeout(() => {
      this.#acceptsPartialRoute = true;
      this.#onChange();
    }, SLOW_BROKER_WAIT_MS).unref();
    return waiting(`Not every broker has opened the topic ${quote(this.#name)} yet.`);
  }

  #refuse(reason: MetaqError): DiscoveryResult {
    this.#calls.clear();
    this.#reading = 'due';
    return { status: 'refused', reason };
  }
}

function waiting(reason: string): DiscoveryResult {
  return { status: 'waiting', reason };
}
