import { isDeepStrictEqual } from 'node:util';
import { clearTimeout, setTimeout } from '@metaq/common/async';
import type { BrokerConnection, TopicRoute } from '@metaq/common/client';
import {
  MetaqError,
  numberedPartitions,
  type Partition,
  partitionName,
  quote,
  type ReplyOf,
} from '@metaq/common/protocol';
import {
  ASK_AGAIN_MS,
  type ClusterView,
  type Discovery,
  type DiscoveryResult,
  mostInformative,
  noBrokerTakes,
  SLOW_BROKER_WAIT_MS,
} from './discovery.ts';

/** The brokers that a producer without ZooKeeper has found. `poll` means that it is time to ask them about topics again. */
export interface DirectBrokers extends Pick<ClusterView, 'isExploring' | 'link'> {
  readonly brokerIds: number[];
  on(event: 'poll', listener: () => void): unknown;
  off(event: 'poll', listener: () => void): unknown;
}

interface OpenTopicCall {
  /** The connection on which the broker was last asked. */
  connection?: BrokerConnection;
  isOpen: boolean;
  retry?: NodeJS.Timeout;
  /** The broker's last answer, which is kept while the broker is down. */
  answer?: ReplyOf<'openTopic'> | MetaqError;
}

/** Finds a topic's partitions without ZooKeeper, by asking each broker on every new connection and at each poll. */
export class DirectDiscovery implements Discovery {
  /** Without ZooKeeper, a deletion shows only as a broker's refusal. */
  readonly isListed = true;
  readonly #cluster: DirectBrokers;
  readonly #name: string;
  readonly #onChange: () => void;
  readonly #calls = new Map<number, OpenTopicCall>();
  readonly #slowBrokerTimer: NodeJS.Timeout;
  #waitsForSlowBrokers = true;
  #route: TopicRoute | undefined;

  constructor(cluster: DirectBrokers, name: string, onChange: () => void) {
    this.#cluster = cluster;
    this.#name = name;
    this.#onChange = onChange;
    cluster.on('poll', this.#poll);
    this.#slowBrokerTimer = setTimeout(() => {
      this.#waitsForSlowBrokers = false;
      onChange();
    }, SLOW_BROKER_WAIT_MS).unref();
  }

  check(): DiscoveryResult {
    const { brokerIds, isExploring } = this.#cluster;
    const calls = brokerIds.map((brokerId) => this.#callFor(brokerId));
    const route = this.#routeFrom(brokerIds);
    const isUnanswered = calls.some(({ isOpen, answer }) => isOpen && !answer);
    // The first messages wait a moment for all the answers, so that they are spread over all the partitions.
    if (route.writable.length > 0 && (this.#route || !isUnanswered || !this.#waitsForSlowBrokers)) {
      if (!isDeepStrictEqual(route, this.#route)) this.#route = route;
      return { status: 'found', route: this.#route as TopicRoute };
    }

    const refusals = brokerIds.map((brokerId) => this.#refusalOf(brokerId));
    const reason = refusals.find((refusal) => typeof refusal === 'string');
    if (reason !== undefined) return { status: 'waiting', reason };
    if (isExploring)
      return { status: 'waiting', reason: `No broker so far has the topic ${quote(this.#name)}.` };
    this.#calls.clear();
    return { status: 'refused', reason: mostInformative(refusals as MetaqError[]) };
  }

  close(): void {
    this.#cluster.off('poll', this.#poll);
    clearTimeout(this.#slowBrokerTimer);
    for (const call of this.#calls.values()) {
      clearTimeout(call.retry);
      call.connection = undefined;
    }
  }

  #callFor(brokerId: number): OpenTopicCall {
    const call = this.#calls.get(brokerId) ?? { isOpen: false };
    this.#calls.set(brokerId, call);
    const link = this.#cluster.link(brokerId);
    if (link.status === 'up' && call.connection !== link.connection) this.#ask(call, link.connection);
    return call;
  }

  readonly #poll = (): void => {
    for (const call of this.#calls.values()) {
      if (!call.isOpen && call.connection?.isClosed === false) this.#ask(call, call.connection);
    }
  };

  #ask(call: OpenTopicCall, connection: BrokerConnection): void {
    clearTimeout(call.retry);
    call.connection = connection;
    call.isOpen = true;
    const note = (answer: OpenTopicCall['answer']): void => {
      if (call.connection !== connection) return;
      call.isOpen = false;
      if (isDeepStrictEqual(answer, call.answer)) return;
      call.answer = answer;
      this.#onChange();
    };
    const askAgain = (): void => {
      if (!connection.isClosed) this.#ask(call, connection);
    };
    connection.request('openTopic', { topic: this.#name }).then(
      ({ reply }) => note(reply),
      (error: MetaqError) => {
        note(error.retriable ? (call.answer ?? error) : error);
        if (error.retriable && call.connection === connection)
          call.retry = setTimeout(askAgain, ASK_AGAIN_MS).unref();
      },
    );
  }

  #routeFrom(brokerIds: number[]): TopicRoute {
    const opened = brokerIds.flatMap((brokerId) => {
      const answer = this.#calls.get(brokerId)?.answer;
      return answer && !(answer instanceof MetaqError) ? [{ brokerId, ...answer }] : [];
    });
    const list = (kind: 'readable' | 'writable'): Partition[] =>
      opened.flatMap((topic) =>
        Array.from({ length: topic[kind] }, (_, index) => partitionName(topic.brokerId, index)),
      );
    // While a fixed topic grows, some brokers know of the new partitions before others do.
    const [latest] = opened.flatMap(({ fixed }) => fixed ?? []).sort((a, b) => b.revision - a.revision);
    return {
      name: this.#name,
      id: 0,
      localIds: new Map(opened.map(({ brokerId, topicId }) => [brokerId, topicId])),
      readable: list('readable'),
      writable: list('writable'),
      messageLimits: new Map(opened.map(({ brokerId, maxMessageBytes }) => [brokerId, maxMessageBytes])),
      keys: undefined,
      fixed: latest && numberedPartitions(latest),
    };
  }

  /** Returns the broker's final reason for taking no messages, or a sentence about why its answer is not known yet. */
  #refusalOf(brokerId: number): MetaqError | string {
    const link = this.#cluster.link(brokerId);
    const answer = this.#calls.get(brokerId)?.answer;
    if (answer instanceof MetaqError && !answer.retriable) return answer;
    if (answer && !(answer instanceof MetaqError)) return noBrokerTakes(this.#name);
    if (link.status === 'down') return link.reason.message;
    return answer?.message ?? `Broker ${brokerId} has not answered.`;
  }
}
