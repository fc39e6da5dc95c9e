import type { Admin } from '@metaq/admin';
import type { Broker, Security } from '@metaq/broker';
import type { BrokerConfig } from '@metaq/broker/config';
import type { ClientOptions } from '@metaq/common/client';
import { type Logger, MetaqError } from '@metaq/common/protocol';
import { formatServer } from '@metaq/common/zookeeper';
import { LazyClient } from './lazy-client.ts';

declare module 'fastify' {
  interface FastifyInstance {
    backend: Backend;
  }
}

/** What the routes serve: the broker in this process, and through clients of their own the whole cluster. */
export class Backend {
  /** As it was at the start. */
  readonly config: BrokerConfig;
  readonly security: Security;
  readonly logger: Logger;
  /** Absent while it starts. The port opens first, so that the probes answer during a long recovery. */
  started: Broker | undefined;
  readonly #admin = new LazyClient(async () =>
    (await import('@metaq/admin')).createAdmin(this.clientOptions()),
  );
  readonly #closers: (() => unknown)[] = [() => this.#admin.close()];
  #closing: Promise<unknown> | undefined;

  constructor(config: BrokerConfig, security: Security, logger: Logger) {
    this.security = security;
    this.config = config;
    this.logger = logger;
  }

  get broker(): Broker {
    if (this.started) return this.started;
    throw new MetaqError('BROKER_UNAVAILABLE', 'The broker is starting.', { outcome: 'not-written' });
  }

  get hasZooKeeper(): boolean {
    return this.config.zookeeper['zk.zkEnable'];
  }

  /** It may do anything, so each route checks its caller's rights first. */
  admin(): Promise<Admin> {
    return this.#admin.get();
  }

  /** For a client of the cluster that this broker belongs to. */
  clientOptions(): ClientOptions {
    const { config, logger, broker } = this;
    if (!this.hasZooKeeper) {
      const text = `This needs ZooKeeper, and broker ${broker.brokerId} runs with zk.zkEnable=false.`;
      throw new MetaqError('INVALID_CONFIG', text);
    }
    const sessionTimeoutMs = config.zookeeper['zk.zkSessionTimeoutMs'];
    return { ...this.security.clientOptions, sessionTimeoutMs, logger };
  }

  /** For a producer that sends to this broker alone. */
  directOptions(): ClientOptions & { brokers: string[] } {
    return {
      ...this.security.access,
      brokers: [formatServer(this.broker.peerAddress)],
      logger: this.logger,
    };
  }

  readiness(): { ready: boolean; reason?: string } {
    if (this.started && !this.#closing) return this.started.readiness();
    return { ready: false, reason: `The broker is ${this.#closing ? 'stopping' : 'starting'}.` };
  }

  /** `close` is called before the broker stops, so that the work in hand can still end. It must not reject. */
  beforeStop(close: () => unknown): void {
    this.#closers.push(close);
  }

  async close(): Promise<void> {
    this.#closing ??= Promise.all(this.#closers.map((close) => close()));
    await this.#closing;
  }
}
