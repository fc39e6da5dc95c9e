import type { BrokerAccess, ClientOptions } from '@metaq/common/client';
import type { Logger } from '@metaq/common/protocol';
import type { Registry } from '@metaq/common/zookeeper';
import { type BrokerConfig, connectString } from '../config/index.ts';
import { Certificates } from './certificates.ts';
import { Passes } from './passes.ts';
import { Users } from './users.ts';

/** What guards a broker's two ports, and what it shows to other brokers. */
export class Security {
  readonly passes = new Passes();
  readonly users: Users;
  /** Absent without TLS. */
  readonly certificates: Certificates | undefined;
  /** Lets this process into any broker of its cluster, with every right. */
  readonly access: BrokerAccess;
  /** The same for a whole client, which uses ZooKeeper too. */
  readonly clientOptions: ClientOptions;
  readonly #logger: Logger;

  /** Reads and checks every file that the settings name. */
  static async load(config: BrokerConfig, logger: Logger): Promise<Security> {
    const security = new Security(config, await Certificates.load(config), logger);
    (await security.users.prepare(config)).apply();
    return security;
  }

  private constructor(config: BrokerConfig, certificates: Certificates | undefined, logger: Logger) {
    this.#logger = logger;
    this.users = new Users(this.passes, logger);
    this.certificates = certificates;
    this.access = { auth: this.passes.own, tls: certificates?.dialOptions ?? false };
    const zookeeperAuth = config.zookeeper['zk.zkAuth'];
    this.clientOptions = { zookeeper: connectString(config), zookeeperAuth, ...this.access };
  }

  /** Only users make it matter who is a broker. */
  followPasses(registry: Registry): void {
    const follow = (): void => void (this.users.areConfigured && this.passes.follow(registry));
    follow();
    this.users.on('change', follow);
  }

  /** Only a warning, since a client may expect another name than the one that it dials. */
  checkHosts(hosts: readonly string[]): void {
    if (this.certificates) this.certificates.hosts = hosts;
    for (const host of new Set(hosts)) {
      if (this.certificates?.names(host) !== false) continue;
      this.#logger.warn(
        { host },
        'The certificate does not name the host that others are told. Set hostName to one that it names',
      );
    }
  }
}
