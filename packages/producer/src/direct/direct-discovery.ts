import { isDeepStrictEqual } from 'node:util';
import { clearTimeout, setTimeout } from '@metaq/common/async';
import type { Connection, TopicRoute } from '@metaq/common/client';
import { MetaqError, type Partition, partitionName, quote, type ReplyOf } from '@metaq/common/protocol';
import {
  ASK_AGAIN_MS,
  type Discovery,
  type Finding,
  mostTelling,
  noBrokerTakes,
  PATIENCE_MS,
} from '../routing/discovery.ts';
import type { DirectCluster } from './direct-cluster.ts';

interface Question {
  /** The one on which it was last asked. */
  connection?: Connection;
  isOpen: boolean;
  retry?: NodeJS.Timeout;
  /** A broker that is down keeps its last. */
  answer?: ReplyOf<'openTopic'> | MetaqError;
}

/** Finds a topic's partitions by asking each broker: on every new connection, and again at each poll. */
export class DirectDiscovery implements Discovery {
  /** Without ZooKeeper, only a refusal tells of a deletion. */
  readonly isListed = true;
  readonly #cluster: DirectCluster;
  readonly #name: string;
  readonly #onNews: () => void;
  readonly #questions = new Map<number, Question>();
  readonly #patience: NodeJS.Timeout;
  #isPatient = true;
  #route: TopicRoute | undefined;

  /** `onNews` means that `survey` may now find something else. */
  constructor(cluster: DirectCluster, name: string, onNews: () => void) {
    this.#cluster = cluster;
    this.#name = name;
    this.#onNews = onNews;
    cluster.on('poll', this.#poll);
    this.#patience = setTimeout(() => {
      this.#isPatient = false;
      onNews();
    }, PATIENCE_MS).unref();
  }

  get isExploring(): boolean {
    return this.#cluster.isExploring;
  }

  isRegistered(): boolean {
    return true;
  }

  survey(): Finding {
    const { brokerIds, isExploring } = this.#cluster;
    const questions = brokerIds.map((brokerId) => this.#questionFor(brokerId));
    const route = this.#routeFrom(brokerIds);
    const isUnanswered = questions.some(({ isOpen, answer }) => isOpen && !answer);
    // The first messages wait a moment for all the answers, so that they are spread over all the partitions.
    if (route.writable.length > 0 && (this.#route || !isUnanswered || !this.#isPatient)) {
      if (!isDeepStrictEqual(route, this.#route)) this.#route = route;
      return { status: 'found', route: this.#route as TopicRoute };
    }

    const refusals = brokerIds.map((brokerId) => this.#refusalOf(brokerId));
    const reason = refusals.find((refusal) => typeof refusal === 'string');
    if (reason !== undefined) return { status: 'waiting', reason };
    if (isExploring)
      return { status: 'waiting', reason: `No broker so far has the topic ${quote(this.#name)}.` };
    this.#questions.clear();
    return { status: 'refused', reason: mostTelling(refusals as MetaqError[]) };
  }

  close(): void {
    this.#cluster.off('poll', this.#poll);
    clearTimeout(this.#patience);
    for (const question of this.#questions.values()) {
      clearTimeout(question.retry);
      question.connection = undefined;
    }
  }

  #questionFor(brokerId: number): Question {
    const question = this.#questions.get(brokerId) ?? { isOpen: false };
    this.#questions.set(brokerId, question);
    const link = this.#cluster.link(brokerId);
    if (link.status === 'up' && question.connection !== link.connection) this.#ask(question, link.connection);
    return question;
  }

  readonly #poll = (): void => {
    for (const question of this.#questions.values()) {
      if (!question.isOpen && question.connection?.isClosed === false)
        this.#ask(question, question.connection);
    }
  };

  #ask(question: Question, connection: Connection): void {
    clearTimeout(question.retry);
    question.connection = connection;
    question.isOpen = true;
    const note = (answer: Question['answer']): void => {
      if (question.connection !== connection) return;
      question.isOpen = false;
      if (isDeepStrictEqual(answer, question.answer)) return;
      question.answer = answer;
      this.#onNews();
    };
    const askAgain = (): void => {
      if (!connection.isClosed) this.#ask(question, connection);
    };
    connection.request('openTopic', { topic: this.#name }).then(
      ({ reply }) => note(reply),
      (error: MetaqError) => {
        note(error.retriable ? (question.answer ?? error) : error);
        if (error.retriable && question.connection === connection)
          question.retry = setTimeout(askAgain, ASK_AGAIN_MS).unref();
      },
    );
  }

  #routeFrom(brokerIds: number[]): TopicRoute {
    const opened = brokerIds.flatMap((brokerId) => {
      const answer = this.#questions.get(brokerId)?.answer;
      return answer && !(answer instanceof MetaqError) ? [{ brokerId, ...answer }] : [];
    });
    const list = (kind: 'readable' | 'writable'): Partition[] =>
      opened.flatMap((topic) =>
        Array.from({ length: topic[kind] }, (_, index) => partitionName(topic.brokerId, index)),
      );
    return {
      name: this.#name,
      id: 0,
      localIds: new Map(opened.map(({ brokerId, topicId }) => [brokerId, topicId])),
      readable: list('readable'),
      writable: list('writable'),
      keys: undefined,
    };
  }

  /** The broker's reason to take no messages, or a sentence about why that is not settled. */
  #refusalOf(brokerId: number): MetaqError | string {
    const link = this.#cluster.link(brokerId);
    const answer = this.#questions.get(brokerId)?.answer;
    if (answer instanceof MetaqError && !answer.retriable) return answer;
    if (answer && !(answer instanceof MetaqError)) return noBrokerTakes(this.#name);
    if (link.status === 'down') return link.reason.message;
    return answer?.message ?? `Broker ${brokerId} has not answered.`;
  }
}
