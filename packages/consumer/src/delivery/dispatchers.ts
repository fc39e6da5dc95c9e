import type { Cluster } from '@metaq/common/client';
import { paths } from '@metaq/common/registry';
import type { Events } from '../events.ts';
import type { ConsumerSettings } from '../options.ts';
import type { Delivery } from '../subscription.ts';
import { CrashWatch, type CrashWatchHost } from './crash-watch.ts';
import { DeadLetters } from './dead-letters.ts';
import { Dispatcher } from './dispatcher.ts';
import type { Job } from './handler.ts';
import { HandlerMark } from './handler-mark.ts';
import type { DeliverySettings } from './options.ts';
import type { PartitionReader } from './partition-reader.ts';
import { Brake } from './retry-policy.ts';
import { Turns } from './turns.ts';

/** Gives each partition that a handler reads its dispatcher, and holds what all of a consumer's share. */
export class Dispatchers {
  readonly turns = new Turns();
  readonly mark = new HandlerMark();
  readonly #cluster: Cluster;
  readonly #settings: ConsumerSettings;
  readonly #events: Events;
  readonly #deadLetters: DeadLetters;
  readonly #watchHost: CrashWatchHost;
  #standIsFree: Promise<void> = Promise.resolve();

  /** `commit` commits all of the consumer's finished work. */
  constructor(cluster: Cluster, settings: ConsumerSettings, events: Events, commit: () => Promise<void>) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#events = events;
    this.#deadLetters = new DeadLetters(settings);
    this.#watchHost = { logger: settings.logger, commit, takeStand: () => this.#takeStand() };
  }

  deliveryOf(job: Job, settings: DeliverySettings): Delivery {
    const { group, logger } = this.#settings;
    const { turns, mark } = this;
    const shared = { group, logger, turns, mark, events: this.#events, deadLetters: this.#deadLetters };
    const brakes = new Map<string, Brake>();
    return (reader) => {
      const brake = brakes.get(reader.claim.topic) ?? new Brake();
      brakes.set(reader.claim.topic, brake);
      return new Dispatcher(reader, job, settings, { ...shared, brake }, this.#watchOf(reader)).wake;
    };
  }

  close(): Promise<void> {
    return this.#deadLetters.close();
  }

  #watchOf({ claim: { topic, partition, finishedOffset } }: PartitionReader): CrashWatch | undefined {
    const { group } = this.#settings;
    const { session } = this.#cluster.registry;
    if (group === undefined || !session) return undefined;
    return new CrashWatch(session, paths.attempts(group, topic, partition), finishedOffset, this.#watchHost);
  }

  #takeStand(): Promise<() => void> {
    return new Promise((onTaken) => {
      this.#standIsFree = this.#standIsFree.then(() => new Promise((leave) => onTaken(leave)));
    });
  }
}
