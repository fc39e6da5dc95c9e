import type { HealthProblem, TopicRoute } from '@metaq/common/client';
import type { Logger, Partition } from '@metaq/common/protocol';
import {
  codecs,
  paths,
  type Registry,
  readNode,
  type Session,
  type StartNode,
  type View,
} from '@metaq/common/registry';
import { Loop } from '../loop.ts';
import type { Claim, Ownership, OwnershipListener } from '../ownership.ts';
import type { StartingPoint } from '../starting-point.ts';
import { assignRange } from './assignment.ts';
import { fixGroupStart } from './group-start.ts';
import { Ledger, type Vacancy } from './ledger.ts';
import { type MemberName, Membership } from './membership.ts';

const COMMIT_INTERVAL_MS = 1000;

/** Ownership that is shared with the other members of a group, through ZooKeeper. */
export class Group implements Ownership {
  readonly #registry: Registry;
  readonly #name: MemberName;
  readonly #listener: OwnershipListener;
  readonly #membership: Membership;
  readonly #commits: Loop;
  readonly #commitTimer: NodeJS.Timeout;
  /** The owned partitions of each topic, watched only while this member waits for one of them. */
  readonly #owners = new Map<string, View<readonly string[]>>();
  /** Absent between sessions. A new session owns nothing. */
  #ledger: Ledger | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(registry: Registry, name: MemberName, listener: OwnershipListener, logger: Logger) {
    this.#registry = registry;
    this.#name = name;
    this.#listener = listener;
    this.#membership = new Membership(registry, name, logger).on('change', () => listener.onChange());
    this.#commits = new Loop(() => this.commit(), logger);
    this.#commitTimer = setInterval(() => this.#commits.wake(), COMMIT_INTERVAL_MS).unref();
    this.#ledger = registry.session && new Ledger(registry.session, name, listener);

    registry.on('session', (session) => {
      this.#ledger = new Ledger(session, name, listener);
    });
    // Handlers have stopped by now. A member that is cut off never hears of its expiry, so it assumes it.
    registry.on('lapsed', (session) => {
      this.#expiry = setTimeout(() => this.#loseAll(), session.timeoutMs / 3).unref();
    });
    registry.on('renewed', () => {
      clearTimeout(this.#expiry);
      listener.onRenewed();
    });
    registry.on('ended', () => {
      this.#loseAll();
      this.#ledger = undefined;
    });
  }

  fixStart(topic: string, propose: () => Promise<StartNode>): Promise<StartNode> {
    return fixGroupStart(this.#registry, this.#name.group, topic, propose);
  }

  setTopics(topics: readonly string[]): void {
    this.#membership.setTopics(topics);
    for (const topic of this.#owners.keys()) if (!topics.includes(topic)) this.#unwatchOwners(topic);
  }

  joined(): Promise<void> {
    return this.#membership.joined();
  }

  shareOf({ name, readable }: TopicRoute): readonly Partition[] {
    return assignRange(this.#name.consumerId, this.#membership.subscribers(name), readable);
  }

  async claim(topic: string, partitions: readonly Partition[], start: StartingPoint): Promise<void> {
    const ledger = this.#ledger;
    if (!ledger || partitions.length === 0) return this.#unwatchOwners(topic);
    const { session } = ledger;
    const { group } = this.#name;
    const view =
      this.#owners.get(topic) ?? this.#registry.watchChildren(paths.owners(group, topic), this.#onOwners);
    this.#owners.set(topic, view);
    const owned = new Set(await view.refresh());
    const free = partitions.filter((partition) => !owned.has(partition));
    if (free.length === 0) return;

    // One offset that cannot be decoded must not keep the other partitions waiting.
    const [readings] = await Promise.all([
      Promise.allSettled(free.map((partition) => this.#readVacancy(session, topic, partition, start))),
      session.ensure(paths.owners(group, topic)),
      session.ensure(paths.offsets(group, topic)),
    ]);
    const vacancies = readings.flatMap((reading) => (reading.status === 'fulfilled' && reading.value) || []);
    if (!(await ledger.claim(topic, vacancies))) this.#listener.onChange();
    for (const reading of readings) if (reading.status === 'rejected') throw reading.reason;
  }

  async commit(): Promise<void> {
    await this.#ledger?.commit();
  }

  async release(claims: readonly Claim[]): Promise<void> {
    await this.#ledger?.release(claims);
  }

  problems(): HealthProblem[] {
    const { session, connected } = this.#registry;
    const lapse = connected && !session?.alive ? [{ reason: 'The ZooKeeper session may have expired.' }] : [];
    return [...lapse, ...this.#membership.problems(), ...this.#commits.problems()];
  }

  close(): void {
    clearInterval(this.#commitTimer);
    clearTimeout(this.#expiry);
    this.#commits.stop();
    this.#membership.close();
    for (const topic of this.#owners.keys()) this.#unwatchOwners(topic);
  }

  async #readVacancy(
    session: Session,
    topic: string,
    partition: Partition,
    start: StartingPoint,
  ): Promise<Vacancy | undefined> {
    const node = await readNode(session, paths.offset(this.#name.group, topic, partition), codecs.offset);
    const offset = node?.value ?? start.offsetOf(partition);
    return offset === undefined ? undefined : { partition, offset, version: node?.version };
  }

  readonly #onOwners = (): void => this.#listener.onChange();

  #unwatchOwners(topic: string): void {
    this.#owners.get(topic)?.close();
    this.#owners.delete(topic);
  }

  #loseAll(): void {
    clearTimeout(this.#expiry);
    this.#listener.onLost(this.#ledger?.claims ?? []);
  }
}
