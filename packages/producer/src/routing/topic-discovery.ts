import { clearTimeout, setTimeout } from '@metaq/common/async';
import { type Cluster, type Connection, isAccessFailure } from '@metaq/common/client';
import { MetaqError, parsePartition, quote, type ReplyOf } from '@metaq/common/protocol';
import {
  ASK_AGAIN_MS,
  type Discovery,
  type Finding,
  mostTelling,
  noBrokerTakes,
  PATIENCE_MS,
} from './discovery.ts';

interface Question {
  /** A broker that comes back may have another server.ini, so each connection is asked anew. */
  connection: Connection;
  answer?: ReplyOf<'openTopic'> | MetaqError;
}

/** Finds a topic's partitions, and asks each broker that has none of them whether it should. */
export class TopicDiscovery implements Discovery {
  readonly isExploring = false;
  readonly #cluster: Cluster;
  readonly #name: string;
  readonly #onNews: () => void;
  readonly #questions = new Map<number, Question>();
  #reading: 'due' | 'begun' | 'done' | MetaqError = 'due';
  #topicId: number | undefined;
  #patience: NodeJS.Timeout | undefined;
  /** Until then, a route that lacks a broker may be only half made. */
  #isTrusted = false;

  /** `onNews` means that `survey` may now find something else. */
  constructor(cluster: Cluster, name: string, onNews: () => void) {
    this.#cluster = cluster;
    this.#name = name;
    this.#onNews = onNews;
  }

  get isListed(): boolean {
    return this.#cluster.routes.topic(this.#name) !== undefined;
  }

  isRegistered(brokerId: number): boolean {
    return this.#cluster.routes.brokers.get(brokerId)?.registered === true;
  }

  survey(): Finding {
    if (this.#reading === 'due') this.#read();
    if (this.#reading instanceof MetaqError) return this.#refuse(this.#reading);
    if (this.#reading !== 'done') return waiting(`ZooKeeper has not told of the topic ${quote(this.#name)}.`);

    const { routes } = this.#cluster;
    const route = routes.topic(this.#name);
    // What brokers said of a deleted topic says nothing of the next.
    if (this.#topicId !== undefined && this.#topicId !== route?.id) this.#questions.clear();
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
      if (isAsking && !this.#isTrusted) return this.#bePatient();
      this.#isTrusted = true;
      return { status: 'found', route };
    }
    if (others.length === 0) return waiting(`No broker is registered at ${this.#cluster.registry.address}.`);
    const unanswered = answers.find((answer) => typeof answer === 'string');
    if (unanswered !== undefined) return waiting(unanswered);
    return this.#refuse(mostTelling(answers as MetaqError[]));
  }

  close(): void {
    clearTimeout(this.#patience);
  }

  #read(): void {
    this.#reading = 'begun';
    const conclude = (reading: 'due' | 'done' | MetaqError): void => {
      this.#reading = reading;
      this.#onNews();
    };
    this.#cluster.routes.watch(this.#name).then(
      () => conclude('done'),
      (error) => {
        if (error instanceof MetaqError && !error.retriable) conclude(error);
        else setTimeout(conclude, ASK_AGAIN_MS, 'due').unref();
      },
    );
  }

  /** The broker's reason to take no messages, or a sentence about why that is not settled. */
  #answerOf(brokerId: number): MetaqError | string {
    const link = this.#cluster.link(brokerId);
    if (link.status === 'down') return isAccessFailure(link.reason) ? link.reason : link.reason.message;
    if (link.status === 'up' && this.#questions.get(brokerId)?.connection !== link.connection) {
      this.#ask(brokerId, link.connection);
    }
    const answer = this.#questions.get(brokerId)?.answer;
    if (answer === undefined) return `Broker ${brokerId} has not answered.`;
    if (answer instanceof MetaqError) return answer.retriable ? answer.message : answer;
    if (answer.writable > 0) return `ZooKeeper does not list the partitions of broker ${brokerId}.`;
    return noBrokerTakes(this.#name);
  }

  #ask(brokerId: number, connection: Connection): void {
    const question: Question = { connection };
    this.#questions.set(brokerId, question);
    const note = (answer: Question['answer']): void => {
      question.answer = answer;
      this.#onNews();
    };
    const forget = (): void => {
      if (this.#questions.get(brokerId) === question) this.#questions.delete(brokerId);
      this.#onNews();
    };
    connection.request('openTopic', { topic: this.#name }).then(
      ({ reply }) => note(reply),
      (error: MetaqError) => {
        if (error.retriable) setTimeout(forget, ASK_AGAIN_MS).unref();
        note(error);
      },
    );
  }

  #bePatient(): Finding {
    this.#patience ??= setTimeout(() => {
      this.#isTrusted = true;
      this.#onNews();
    }, PATIENCE_MS).unref();
    return waiting(`Not every broker has opened the topic ${quote(this.#name)} yet.`);
  }

  #refuse(reason: MetaqError): Finding {
    this.#questions.clear();
    this.#reading = 'due';
    return { status: 'refused', reason };
  }
}

function waiting(reason: string): Finding {
  return { status: 'waiting', reason };
}
