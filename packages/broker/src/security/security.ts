import type { BrokerAccess, ClientOptions } from '@metaq/common/client';
import type { Logger } from '@metaq/common/protocol';
import type { Registry } from '@metaq/common/zookeeper';
import { type BrokerConfig, connectString } from '../config/index.ts';
import type { Reloadable } from '../config/reload.ts';
import { Certificates, certificateReload } from './certificates.ts';
import { InterBrokerCredentials } from './inter-broker-credentials.ts';
import { Users } from './users.ts';

/** Holds the users and certificates that guard a broker's ports, and the credentials that it shows to other brokers. */
export class Security {
  readonly brokerPasswords = new InterBrokerCredentials();
  readonly users: Users;
  /** This is undefined if the broker does not use TLS. */
  readonly certificates: Certificates | undefined;
  /** These credentials let this process into any broker of its cluster, with every right. */
  readonly access: BrokerAccess;
  /** These options do the same for a whole client, which also needs ZooKeeper. */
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
    this.users = new Users(this.brokerPasswords, logger);
    this.certificates = certificates;
    this.access = { auth: this.brokerPasswords.own, tls: certificates?.dialOptions ?? false };
    const zookeeperAuth = config.zookeeper['zk.zkAuth'];
    this.clientOptions = { zookeeper: connectString(config), zookeeperAuth, ...this.access };
  }

  get reloadables(): Reloadable[] {
    return [this.users, certificateReload(this.certificates)];
  }

  /** The other brokers' passwords are watched only once there are users, since until then every peer has every right. */
  followBrokerPasswords(registry: Registry): void {
    const follow = (): void => void (this.users.areConfigured && this.brokerPasswords.follow(registry));
    follow();
    this.users.on('change', follow);
  }

  /** Warns of a host that the certificate does not name. That is no error, since a client may expect another name. */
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
