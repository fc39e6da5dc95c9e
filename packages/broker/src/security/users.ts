import { createHmac, randomBytes } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { BROKER_USER } from '@metaq/common/client';
import { type Credentials, type Logger, MetaqError, messageOf, quote } from '@metaq/common/protocol';
import type { BrokerConfig, UserSettings } from '../config/index.ts';
import { differences, type PreparedReload, type Reloadable } from '../config/reload.ts';
import { configError } from '../config/sections.ts';
import { readTextFile } from '../config/text-file.ts';
import type { InterBrokerCredentials } from './inter-broker-credentials.ts';
import { PasswordCheckQueue } from './password-check-queue.ts';
import { decoyHash, fitsHash, isPasswordHash, passwordIn } from './passwords.ts';
import { ALL_RIGHTS, Principal, type Rights } from './principal.ts';

interface Account {
  principal: Principal;
  rights: Rights;
  /** This value changes whenever the password may have changed. */
  secret: string;
  hash: string;
  /** The fingerprint of the right password, once a login or a password file has revealed it. */
  verified: string | undefined;
}

const WARNING_INTERVAL_MS = 1000;

/**
 * Checks logins against the [user] sections of server.ini, and owns each user's `Principal`. After a reload, when every
 * principal has its new rights, it emits `change`.
 */
export class Users extends EventEmitter<{ change: [] }> implements Reloadable {
  readonly covers = ['[user]'];
  readonly #brokerPasswords: InterBrokerCredentials;
  readonly #logger: Logger;
  /** Every peer gets this principal for as long as no users are configured. */
  readonly #anyone = new Principal('anyone', ALL_RIGHTS, true);
  readonly #broker = new Principal(BROKER_USER, ALL_RIGHTS, true);
  readonly #queue = new PasswordCheckQueue();
  /** Brokers' logins have their own queue, so that a slow ZooKeeper holds up no user. */
  readonly #brokerQueue = new PasswordCheckQueue();
  /** The checks in progress are kept by fingerprint, so that many logins with one password cost one check. */
  readonly #checking = new Map<string, Promise<boolean>>();
  readonly #key = randomBytes(32);
  readonly #decoy = decoyHash();
  #accounts = new Map<string, Account>();
  #warnedMs = Number.NEGATIVE_INFINITY;
  #refusals = 0;

  constructor(brokerPasswords: InterBrokerCredentials, logger: Logger) {
    super();
    this.setMaxListeners(0);
    this.#brokerPasswords = brokerPasswords;
    this.#logger = logger;
  }

  /** If no users are configured, everybody may do everything. */
  get areConfigured(): boolean {
    return this.#accounts.size > 0;
  }

  /** Returns the principal if it can be found without hashing a password or asking ZooKeeper. */
  recognize(credentials: Credentials | undefined): Principal | undefined {
    if (credentials?.user === BROKER_USER && this.#brokerPasswords.has(credentials.password))
      return this.#broker;
    if (!this.areConfigured) return this.#anyone;
    if (!credentials) return undefined;
    const account = this.#accounts.get(credentials.user);
    return this.#fingerprintOf(credentials) === account?.verified ? account.principal : undefined;
  }

  /** Rejects with `UNAUTHENTICATED`, or with `TOO_MANY_LOGINS`. `address` is the peer's, without its port. */
  async authenticate(credentials: Credentials | undefined, address: string): Promise<Principal> {
    const principal =
      this.recognize(credentials) ?? (credentials && (await this.#check(credentials, address)));
    if (principal) return principal;
    this.#logRefusal(credentials, address);
    throw new MetaqError(
      'UNAUTHENTICATED',
      credentials
        ? 'The user name or the password is wrong.'
        : 'The broker needs a user name and a password. Set the auth option, or METAQ_USER and METAQ_PASSWORD.',
      { outcome: 'not-written' },
    );
  }

  async prepare({ users, locationOf }: BrokerConfig): Promise<PreparedReload> {
    if (this.areConfigured && users.size === 0)
      throw configError(
        locationOf('user'),
        'it has no users left, which would let anyone in. That takes a restart.',
      );
    const accounts = new Map<string, Account>();
    for (const [name, settings] of users)
      accounts.set(name, await this.#accountOf(name, settings, locationOf));
    return { changes: changesBetween(this.#accounts, accounts), apply: () => this.#apply(accounts) };
  }

  async #accountOf(
    user: string,
    { passwordHash, passwordFile, ...rights }: UserSettings,
    locationOf: BrokerConfig['locationOf'],
  ): Promise<Account> {
    if (user === BROKER_USER)
      throw configError(
        locationOf('user', undefined, user),
        `${user} is the name that brokers go by. Choose another.`,
      );
    if (passwordHash !== undefined && !isPasswordHash(passwordHash))
      throw configError(
        locationOf('user', 'passwordHash', user),
        'passwordHash must be what "metaq hash-password" prints.',
      );
    const location = locationOf('user', 'passwordFile', user);
    const verified =
      passwordFile && this.#fingerprintOf({ user, password: await readPassword(passwordFile, location) });
    const hash = passwordHash ?? this.#decoy;
    const secret = verified ?? hash;
    const current = this.#accounts.get(user);
    if (current?.secret === secret) return { ...current, rights };
    return { principal: new Principal(user, rights), rights, secret, hash, verified };
  }

  #apply(accounts: Map<string, Account>): void {
    for (const [name, { principal }] of this.#accounts)
      if (accounts.get(name)?.principal !== principal) principal.revoke();
    for (const { principal, rights } of accounts.values()) principal.grant(rights);
    if (accounts.size > 0) this.#anyone.revoke();
    this.#accounts = accounts;
    this.emit('change');
  }

  async #check(credentials: Credentials, address: string): Promise<Principal | undefined> {
    const { user, password } = credentials;
    if (user === BROKER_USER) {
      const isBroker = await this.#brokerQueue.run(address, () => this.#brokerPasswords.lookUp(password));
      return isBroker ? this.#broker : undefined;
    }
    // An unknown name is checked against a decoy, so that the time taken does not reveal which users exist.
    const hash = this.#accounts.get(user)?.hash ?? this.#decoy;
    const source = `${address} ${this.#accounts.has(user) ? user : ''}`;
    const fingerprint = this.#fingerprintOf(credentials);
    const key = fingerprint + hash;
    const checking =
      this.#checking.get(key) ??
      this.#queue.run(source, () => fitsHash(password, hash)).finally(() => this.#checking.delete(key));
    this.#checking.set(key, checking);
    const fits = await checking;

    const account = this.#accounts.get(user);
    if (account && account.hash !== hash)
      return this.recognize(credentials) ?? this.#check(credentials, address);
    if (!fits || !account) return undefined;
    account.verified = fingerprint;
    return account.principal;
  }

  /** The fingerprint is keyed, so that neither its value nor the time taken to compare it reveals the password. */
  #fingerprintOf({ user, password }: Credentials): string {
    return createHmac('sha256', this.#key)
      .update(JSON.stringify([user, password]))
      .digest('base64');
  }

  /** An unknown name is not logged: it may be a password in the wrong field. */
  #logRefusal(credentials: Credentials | undefined, client: string): void {
    this.#refusals++;
    if (performance.now() - this.#warnedMs < WARNING_INTERVAL_MS) return;
    this.#warnedMs = performance.now();
    const user = credentials && this.#accounts.get(credentials.user)?.principal.name;
    this.#logger.warn({ client, user, refusalsSinceStart: this.#refusals }, 'Refused a login');
  }
}

async function readPassword(file: string, location: string): Promise<string> {
  const text = await readTextFile(file, location, `passwordFile ${quote(file)}`);
  try {
    return passwordIn(text);
  } catch (error) {
    throw configError(location, `passwordFile ${quote(file)} cannot be used. ${messageOf(error)}`);
  }
}

function changesBetween(before: Map<string, Account>, after: Map<string, Account>): string[] {
  const compared = ({ rights, secret }: Account): object => ({ password: secret, ...rights });
  return [...new Set([...before.keys(), ...after.keys()])].flatMap((name) => {
    const [old, fresh] = [before.get(name), after.get(name)];
    const change =
      old && fresh ? differences(compared(old), compared(fresh)).join(', ') : fresh ? 'added' : 'removed';
    return change ? [`user ${quote(name)}: ${change}`] : [];
  });
}
