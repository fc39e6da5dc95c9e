import type { Admin } from '@metaq/admin';
import type { Broker, Security } from '@metaq/broker';
import type { BrokerConfig } from '@metaq/broker/config';
import type { ClientOptions } from '@metaq/common/client';
import { type Logger, MetaqError } from '@metaq/common/protocol';
import { LazyClient } from './lazy-client.ts';

declare module 'fastify' {
  interface FastifyInstance {
    backend: HttpRouteServices;
  }
}

/** Gives the routes access to the broker in this process and to the cluster. It owns the shared admin client. */
export class HttpRouteServices {
  /** This is the configuration at the start. A reload does not change it. */
  readonly config: BrokerConfig;
  readonly security: Security;
  readonly logger: Logger;
  /** This is unset while the broker starts. The HTTP port opens first, so that probes answer during a long recovery. */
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

  /** The admin client has every right, so each route must check its caller's rights first. */
  admin(): Promise<Admin> {
    return this.#admin.get();
  }

  /** Returns the options for a client of the cluster that this broker belongs to. */
  clientOptions(): ClientOptions {
    const { config, logger, broker } = this;
    if (!this.hasZooKeeper) {
      const text = `This needs ZooKeeper, and broker ${broker.brokerId} runs with zk.zkEnable=false.`;
      throw new MetaqError('INVALID_CONFIG', text);
    }
    const sessionTimeoutMs = config.zookeeper['zk.zkSessionTimeoutMs'];
    return { ...this.security.clientOptions, sessionTimeoutMs, logger };
  }

  readiness(): { ready: boolean; reason?: string } {
    if (this.started && !this.#closing) return this.started.readiness();
    return { ready: false, reason: `The broker is ${this.#closing ? 'stopping' : 'starting'}.` };
  }

  /** Registers `close` to run before the broker stops, so that running requests can finish. It must not reject. */
  beforeStop(close: () => unknown): void {
    this.#closers.push(close);
  }

  async close(): Promise<void> {
    this.#closing ??= Promise.all(this.#closers.map((close) => close()));
    await this.#closing;
  }
}
