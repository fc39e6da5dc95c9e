import { MetaqError, matchesPattern, quote } from '@metaq/common/protocol';
import {
  DEAD_LETTER_HEADERS,
  deadLetterTopicOf,
  groupOfDeadLetterTopic,
  isDeadLetterTopic,
} from '@metaq/common/records';
import type { UserSettings } from '../config/index.ts';

export type Rights = Pick<UserSettings, 'publish' | 'subscribe' | 'groups' | 'admin'>;

/** Decides from a message's headers whether a reader may see the message. */
export type HeaderFilter = (headers: Record<string, string>) => boolean;

export const ALL_RIGHTS: Rights = { publish: [], subscribe: [], groups: [], admin: true };
const NO_RIGHTS: Rights = { ...ALL_RIGHTS, admin: false };

/** A user that has logged in, and its rights. A reload can change them, so each request must check them again. */
export class Principal {
  readonly name: string;
  /** This is true if the user is a broker of this cluster. */
  readonly isBroker: boolean;
  #rights: Rights;

  constructor(name: string, rights: Rights, isBroker = false) {
    this.name = name;
    this.#rights = rights;
    this.isBroker = isBroker;
  }

  get rights(): Readonly<Rights> {
    return this.#rights;
  }

  get isAdmin(): boolean {
    return this.#rights.admin;
  }

  /** This is true once the user has been removed or has another password. The principal then never has rights again. */
  get isRevoked(): boolean {
    return this.#rights === NO_RIGHTS;
  }

  get hasGroups(): boolean {
    return this.isAdmin || this.#rights.groups.length > 0;
  }

  mayPublish(topic: string): boolean {
    return this.#fits(this.#rights.publish, topic) || this.#ownsDeadLetters(topic);
  }

  maySubscribe(topic: string): boolean {
    return this.#fits(this.#rights.subscribe, topic) || this.#ownsDeadLetters(topic);
  }

  /**
   * Returns whether the user may read every message of a topic. Dead letters are copies of other topics' messages, so all of them
   * are open only to a `subscribe` entry that is meant for dead letters, and not to a group's right or to `orders*`.
   */
  mayReadAll(topic: string): boolean {
    const { subscribe } = this.#rights;
    if (!isDeadLetterTopic(topic)) return this.#fits(subscribe, topic);
    return this.#fits(
      subscribe.filter((pattern) => pattern === '*' || isDeadLetterTopic(pattern)),
      topic,
    );
  }

  /** Returns whether the user may read this message, given that the user may subscribe to its topic. */
  mayRead(topic: string, message: { headers: Record<string, string> }): boolean {
    if (this.mayReadAll(topic)) return true;
    const origin = message.headers[DEAD_LETTER_HEADERS.topic];
    return origin === undefined || this.mayReadAll(origin);
  }

  /** Throws if the user may not subscribe to the topic. Returns a filter if the user may read only some of its messages. */
  checkRead(topic: string): HeaderFilter | undefined {
    this.checkSubscribe(topic);
    return this.mayReadAll(topic) ? undefined : (headers) => this.mayRead(topic, { headers });
  }

  /** This is `checkRead` for a redrive. A group member may read back its topics' dead letters wherever it may write them. */
  checkRedrive(letterTopic: string, origin: string): HeaderFilter | undefined {
    if (!this.mayReadAll(origin)) throw this.refusal(`read the topic ${quote(origin)}`, 'subscribe');
    if (this.mayReadAll(letterTopic)) return undefined;
    if (!this.hasGroups || !this.mayPublish(letterTopic)) this.checkSubscribe(letterTopic);
    return (headers) => headers[DEAD_LETTER_HEADERS.topic] === origin;
  }

  /** Returns whether the user may know of the topic. */
  mayUse(topic: string): boolean {
    return this.mayPublish(topic) || this.maySubscribe(topic);
  }

  mayUseGroup(group: string): boolean {
    return this.#fits(this.#rights.groups, group);
  }

  checkPublish(topic: string): void {
    if (!this.mayPublish(topic)) throw this.refusal(`publish to the topic ${quote(topic)}`, 'publish');
  }

  checkSubscribe(topic: string): void {
    if (!this.maySubscribe(topic)) throw this.refusal(`read the topic ${quote(topic)}`, 'subscribe');
  }

  checkUse(topic: string): void {
    if (!this.mayUse(topic)) throw this.refusal(`use the topic ${quote(topic)}`, 'publish or subscribe');
  }

  checkGroup(group: string): void {
    if (!this.mayUseGroup(group)) throw this.refusal(`use the group ${quote(group)}`, 'groups');
  }

  /** `action` completes the sentence "The user may not ...". */
  checkAdmin(action: string): void {
    if (!this.isAdmin) throw this.refusal(action, 'admin=true');
  }

  refusal(action: string, setting: string): MetaqError {
    const text = `User ${quote(this.name)} may not ${action}. That takes ${setting} in its [user] section of server.ini.`;
    return new MetaqError('FORBIDDEN', text, { outcome: 'not-written' });
  }

  grant(rights: Rights): void {
    this.#rights = rights;
  }

  revoke(): void {
    this.#rights = NO_RIGHTS;
  }

  #fits(patterns: readonly string[], name: string): boolean {
    return this.#rights.admin || patterns.some((pattern) => matchesPattern(pattern, name));
  }

  #ownsDeadLetters(topic: string): boolean {
    const group = groupOfDeadLetterTopic(topic);
    if (group === undefined) return false;
    return this.mayUseGroup(group) || this.#rights.groups.some((own) => deadLetterTopicOf(own) === topic);
  }
}
