import { EventEmitter, once } from 'node:events';
import { timeoutSignal } from '@metaq/common/async';
import { type HealthProblem, MAX_TIMER_MS } from '@metaq/common/client';
import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import {
  codecs,
  isRefused,
  paths,
  type Registry,
  type WatchedValue,
  type ZNode,
} from '@metaq/common/zookeeper';
import { Loop } from '../retrying-task.ts';
import { departure, nodeOf, type Terms, termsOf } from './group-config.ts';
import type { Subscriber } from './strategies.ts';

export interface MemberName {
  group: string;
  consumerId: string;
}

/** ZooKeeper ends a session up to a tick late, and a tick is 2 s unless it was set otherwise. */
const EXPIRY_DELAY_MS = 2000;

/**
 * Keeps this consumer's node in the group, in one session after another, and watches the other members.
 * It is a member only while that node belongs to its own session, so of two with one id only one ever is.
 */
export class Membership extends EventEmitter<{ change: [] }> {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #logger: Logger;
  readonly #view: WatchedValue<ReadonlyMap<string, ZNode>>;
  readonly #loop: Loop;
  /** What this member's node should hold. Absent when it should have none. */
  #data: string | undefined;
  #terms: Terms | undefined;
  /** Of every member, sorted by id. */
  #memberTerms = new Map<string, Terms>();
  #reportedRival: string | undefined;
  #isClosed = false;
  /** Why ZooKeeper would not let it write its node, since the terms were last set. */
  #denial: MetaqError | undefined;

  constructor(registry: Registry, name: MemberName, logger: Logger) {
    super();
    this.setMaxListeners(0);
    this.#registry = registry;
    this.#name = name;
    this.#logger = logger;
    this.#loop = new Loop(() => this.#publish(), logger);
    this.#view = registry.watchChildNodes(paths.members(name.group), (nodes) => {
      this.#memberTerms = termsByMember(nodes);
      this.#review();
    });
  }

  get isMember(): boolean {
    return this.#ownNode !== undefined;
  }

  /** Sorted by id. There are none while this consumer is not one of them. */
  get members(): Subscriber[] {
    if (!this.isMember) return [];
    return Array.from(this.#memberTerms, ([consumerId, { topics }]) => ({
      consumerId,
      topics: [...topics.keys()],
    }));
  }

  setTerms(terms: Terms): void {
    this.#terms = terms;
    this.#denial = undefined;
    this.#data = terms.topics.size === 0 ? undefined : codecs.member.encode(nodeOf(terms));
    this.#review();
  }

  /**
   * Waits for long enough that the session of a dead consumer with this id must have ended. After a takeover it
   * also waits for the members with the former terms to step back: until then, they pass over messages by those.
   */
  async joined(): Promise<void> {
    const patienceMs = 2 * (this.#registry.session?.timeoutMs ?? 0) + EXPIRY_DELAY_MS;
    const signal = timeoutSignal(Math.min(patienceMs, MAX_TIMER_MS));
    while ((!this.#isPublished || this.#dissenter !== undefined) && !this.#isClosed && !signal.aborted) {
      if (this.#denial && !this.#isPublished) throw this.#denial;
      await once(this, 'change', { signal }).catch(() => {});
    }
    const dissenter = signal.aborted ? this.#dissenter : undefined;
    if (dissenter !== undefined) {
      this.#logger.warn(
        this.#name,
        `The member ${quote(dissenter)} still reads with other tags or another strategy.`,
      );
    }
    if (this.#isPublished) return;
    if (this.#isClosed) throw new MetaqError('CLOSED', 'The consumer was closed.');
    if (this.#rival) {
      throw new MetaqError(
        'CONSUMER_ID_IN_USE',
        `${this.#describeRival()} Give each member its own consumerId, or none.`,
      );
    }
    const reason =
      this.#loop.problems()[0]?.reason ?? `ZooKeeper at ${this.#registry.address} did not answer.`;
    throw new MetaqError(
      'ZOOKEEPER_UNAVAILABLE',
      `The group ${quote(this.#name.group)} was not joined. ${reason}`,
    );
  }

  problems(): HealthProblem[] {
    return this.#rival ? [{ reason: this.#describeRival() }] : this.#loop.problems();
  }

  close(): void {
    this.#isClosed = true;
    this.#loop.stop();
    this.#view.close();
    this.emit('change');
  }

  get #ownNode(): ZNode | undefined {
    const node = this.#view.value.get(this.#name.consumerId);
    return node?.owner !== undefined && node.owner === this.#registry.session?.id ? node : undefined;
  }

  get #isPublished(): boolean {
    return this.#ownNode?.data === this.#data;
  }

  /** The node of another session under this id, while it is in the way. */
  get #rival(): ZNode | undefined {
    if (this.#data === undefined || this.#ownNode || !this.#view.current) return undefined;
    return this.#view.value.get(this.#name.consumerId);
  }

  /** A member that reads one of this consumer's topics on other terms. */
  get #dissenter(): string | undefined {
    const own = this.#terms;
    const differs = (terms: Terms): boolean =>
      [...terms.topics.keys()].some((topic) => own?.topics.has(topic) && departure(terms, own, topic));
    return [...this.#memberTerms].find(([, terms]) => differs(terms))?.[0];
  }

  #describeRival(): string {
    const { group, consumerId } = this.#name;
    return `Another session holds the id ${quote(consumerId)} in the group ${quote(group)}.`;
  }

  #review(): void {
    const rival = this.#rival?.owner;
    if (rival !== undefined && rival !== this.#reportedRival) {
      this.#reportedRival = rival;
      this.#logger.warn(this.#name, `${this.#describeRival()} Waiting for it to end.`);
    }
    if (!this.#isPublished) void this.#loop.wake();
    this.emit('change');
  }

  async #publish(): Promise<void> {
    const { session } = this.#registry;
    if (!session) return;
    const { group, consumerId } = this.#name;
    const path = paths.member(group, consumerId);
    const node = await session.read(path);
    const data = this.#data;
    if (node?.data === data || (node && node.owner !== session.id)) return;
    try {
      if (data === undefined) await session.remove(path, node?.version);
      else if (node) await session.write(path, data, node.version);
      else
        await session
          .ensure(paths.members(group))
          .then(() => session.create(path, data, { ephemeral: true }));
    } catch (error) {
      if (isRefused(error, 'no-auth')) {
        this.#denial = error;
        this.emit('change');
      }
      // Whatever came between the read and the write also wakes the view.
      if (!isRefused(error, 'node-exists', 'bad-version')) throw error;
    }
    // The topics may have changed back meanwhile, to what the view still shows.
    if (data !== this.#data) void this.#loop.wake();
  }
}

/** A node that cannot be decoded subscribes to nothing, in the eyes of every member alike. */
function termsByMember(nodes: ReadonlyMap<string, ZNode>): Map<string, Terms> {
  const terms = new Map<string, Terms>();
  // By code unit, which unlike a locale's order is the same on every machine.
  for (const id of [...nodes.keys()].sort()) {
    try {
      terms.set(id, termsOf(codecs.member.decode((nodes.get(id) as ZNode).data, id)));
    } catch (error) {
      if (!(error instanceof MetaqError)) throw error;
    }
  }
  return terms;
}
