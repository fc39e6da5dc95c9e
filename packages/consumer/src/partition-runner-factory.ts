import { Mutex } from '@metaq/common/async';
import type { ClusterClient } from '@metaq/common/client';
import { paths, type ZooKeeperSession } from '@metaq/common/zookeeper';
import type { DeliverySettings } from './delivery-options.ts';
import type { ConsumerEventReporter } from './events.ts';
import { DeliveryAttemptCountWriter } from './failures/attempts-writer.ts';
import { CircuitBreaker } from './failures/circuit-breaker.ts';
import { DeadLetterWriter } from './failures/dead-letter-writer.ts';
import { RetryAndDeadLetterPolicy } from './failures/failure-handler.ts';
import { PoisonMessageDetector } from './failures/poison-detector.ts';
import { DeadLetterRedriveSource } from './failures/redrive.ts';
import { RedriveRequestWatcher } from './failures/redrive-watcher.ts';
import { isolateHandler, type SubscriptionHandler } from './handlers/handler.ts';
import { HandlerReentryDetector } from './handlers/handler-reentry-detector.ts';
import { HandlerTimeSlicer } from './handlers/time-slicer.ts';
import type { ConsumerSettings } from './options.ts';
import type { PartitionReader } from './partition/reader.ts';
import { PartitionRunner, type RunnerOptions } from './partition/runner.ts';

/** Builds the runner of each partition that a handler reads, and owns what all of a consumer's runners share. */
export class PartitionRunnerFactory {
  readonly slicer = new HandlerTimeSlicer();
  readonly callers = new HandlerReentryDetector();
  readonly #cluster: ClusterClient;
  readonly #settings: ConsumerSettings;
  readonly #events: ConsumerEventReporter;
  readonly #commit: () => Promise<void>;
  readonly #deadLetters: DeadLetterWriter;
  readonly #suspectLock = new Mutex();
  readonly #redriveWatchers = new Map<string, RedriveRequestWatcher>();
  #attemptsWriter: DeliveryAttemptCountWriter | undefined;

  /** `commit` commits all of the consumer's finished work. */
  constructor(
    cluster: ClusterClient,
    settings: ConsumerSettings,
    events: ConsumerEventReporter,
    commit: () => Promise<void>,
  ) {
    this.#cluster = cluster;
    this.#settings = settings;
    this.#events = events;
    this.#commit = commit;
    this.#deadLetters = new DeadLetterWriter(cluster, settings);
  }

  /** Returns the function that builds the runners of one subscription. */
  forSubscription(
    given: SubscriptionHandler,
    settings: DeliverySettings,
  ): (reader: PartitionReader) => PartitionRunner {
    const { group, logger } = this.#settings;
    const { slicer, callers } = this;
    const shared = { settings, group, logger, events: this.#events, deadLetters: this.#deadLetters };
    const handler = isolateHandler(given);
    const breakers = new Map<string, CircuitBreaker>();
    if (settings.deadLetter !== undefined) this.#deadLetters.reserve(settings.deadLetter);
    return (reader) => {
      const breaker = breakers.get(reader.claim.topic) ?? new CircuitBreaker(settings.circuitBreaker);
      breakers.set(reader.claim.topic, breaker);
      const failures = new RetryAndDeadLetterPolicy(reader, { ...shared, breaker });
      const { session } = this.#cluster.registry;
      const { wrapper, redrive } =
        group !== undefined && session ? this.#extensionsOf(reader, group, session) : {};
      return new PartitionRunner(reader, {
        handler,
        settings,
        slicer,
        callers,
        logger,
        failures,
        wrapper,
        redrive,
      });
    };
  }

  close(): Promise<void> {
    return this.#deadLetters.close();
  }

  #extensionsOf(reader: PartitionReader, group: string, session: ZooKeeperSession): Partial<RunnerOptions> {
    const { topic, partition } = reader.claim;
    const { logger } = this.#settings;
    const watcher =
      this.#redriveWatchers.get(topic) ??
      new RedriveRequestWatcher(this.#cluster.registry, group, topic, logger);
    const onClose = (): void => {
      watcher.remove(redrive);
      if (watcher.isEmpty) this.#redriveWatchers.delete(topic);
    };
    const redrive = new DeadLetterRedriveSource(reader, {
      group,
      session,
      logger,
      events: this.#events,
      onClose,
    });
    this.#redriveWatchers.set(topic, watcher);
    watcher.add(redrive, partition);
    if (this.#attemptsWriter?.session !== session)
      this.#attemptsWriter = new DeliveryAttemptCountWriter(session);
    const wrapper = new PoisonMessageDetector(reader, {
      writer: this.#attemptsWriter,
      path: paths.attempts(group, topic, partition),
      logger,
      suspectLock: this.#suspectLock,
      commit: this.#commit,
      isRedriveIdle: () => redrive.isIdle,
    });
    return { wrapper, redrive };
  }
}
