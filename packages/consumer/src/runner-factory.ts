import type { Cluster } from '@metaq/common/client';
import { paths } from '@metaq/common/zookeeper';
import type { Carryover } from './delivery/intake.ts';
import type { DeliverySettings } from './delivery-options.ts';
import type { Events } from './events.ts';
import { NoteWriter } from './failures/attempts-writer.ts';
import { DeadLetters } from './failures/dead-letter-writer.ts';
import { CrashWatch, type CrashWatchHost } from './failures/poison-detector.ts';
import { Redrive } from './failures/redrive.ts';
import { Redrives } from './failures/redrive-watcher.ts';
import { Brake } from './failures/retry-policy.ts';
import { HandlerMark } from './handlers/caller-detector.ts';
import { isolateJob, type Job } from './handlers/handler.ts';
import { Turns } from './handlers/time-slicer.ts';
import type { ConsumerSettings } from './options.ts';
import type { PartitionReader } from './partition/reader.ts';
import { Dispatcher } from './partition/runner.ts';
import type { Delivery } from './subscription.ts';

/** Gives each partition that a handler reads its dispatcher, and holds what all of a consumer's share. */
export class Dispatchers {
  readonly turns = new Turns();
  readonly mark = new HandlerMark();
  readonly #cluster: Cluster;
  readonly #settings: ConsumerSettings;
  readonly #events: Events;
  readonly #deadLetters: DeadLetters;
  readonly #redrives: Redrives;
  readonly #watchHost: CrashWatchHost;
  #noteWriter: NoteWriter | undefined;
  #standIsFree: Promise<void> = Promise.resolve();

  /** `commit` commits all of the consumer's finished work. */
  constructor(cluster: Cluster, settings: ConsumerSettings, events: Events, commit: () => Promise<void>) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#events = events;
    this.#deadLetters = new DeadLetters(cluster, settings);
    this.#redrives = new Redrives(cluster.registry, settings.logger);
    this.#watchHost = { logger: settings.logger, commit, takeStand: () => this.#takeStand() };
  }

  deliveryOf(job: Job, settings: DeliverySettings): Delivery {
    const { group, logger } = this.#settings;
    const { turns, mark } = this;
    const shared = { group, logger, turns, mark, events: this.#events, deadLetters: this.#deadLetters };
    if (settings.deadLetter !== undefined) this.#deadLetters.reserve(settings.deadLetter);
    const isolated = isolateJob(job);
    const brakes = new Map<string, Brake>();
    return (reader) => {
      const brake = brakes.get(reader.claim.topic) ?? new Brake();
      brakes.set(reader.claim.topic, brake);
      return new Dispatcher(reader, isolated, settings, { ...shared, brake }, this.#carryoverOf(reader)).wake;
    };
  }

  close(): Promise<void> {
    return this.#deadLetters.close();
  }

  #carryoverOf(reader: PartitionReader): Carryover | undefined {
    const { claim } = reader;
    const { group, logger } = this.#settings;
    const { session } = this.#cluster.registry;
    if (group === undefined || !session) return undefined;
    const names = [group, claim.topic, claim.partition] as const;
    if (this.#noteWriter?.session !== session) this.#noteWriter = new NoteWriter(session);
    const watch = new CrashWatch(this.#noteWriter, paths.attempts(...names), claim, this.#watchHost);
    const redrive = new Redrive(session, paths.redriven(...names), {
      group,
      reader,
      logger,
      events: this.#events,
    });
    const unfollow = this.#redrives.follow(group, claim, redrive);
    const close = (): void => {
      unfollow();
      redrive.close();
    };
    return { watch, redrive, close };
  }

  #takeStand(): Promise<() => void> {
    return new Promise((onTaken) => {
      this.#standIsFree = this.#standIsFree.then(() => new Promise((leave) => onTaken(leave)));
    });
  }
}
