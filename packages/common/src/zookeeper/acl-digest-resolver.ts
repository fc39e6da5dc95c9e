/**
 * Asks ZooKeeper under which ids it knows our credentials.
 *
 * An ACL names a user by a digest of `user:password`. A client cannot compute that safely: the server's `digestAlg`
 * chooses the hash, and the default charset of its JVM decodes the bytes. An ACL with a wrong digest locks its node for
 * good. So the server fills in the ACL of an ephemeral node, and the ids are read from there.
 */
import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { type Logger, MetaqError, quote } from '../protocol/index.ts';
import { type Acl, OWNERS_ACL, ownedBy, PROBE_PREFIX, rosterOf } from './acls.ts';
import { type ConnectionOptions, ZooKeeperConnection } from './connection.ts';
import { aclRequest, existsRequest, setAclRequest, transactionRequest } from './requests.ts';
import { repeatIfLost } from './retries.ts';
import type { Send } from './znode-client.ts';

export interface DigestResolverOptions {
  /** These are the broker's credentials, as `user:password`. */
  auth: string;
  /** Sends a request with the broker's credentials, and with its former ones if it has any. */
  send: Send;
  /** These options open the short-lived connections that try out other credentials. */
  connection: ConnectionOptions;
  aclPath: string;
  logger: Logger | undefined;
}

const NOT_ASCII = /\P{ASCII}/gu;

/** Finds and caches the digests by which ZooKeeper's ACLs name a broker and its clients. */
export class AclDigestResolver {
  readonly #options: DigestResolverOptions;
  readonly #ids = new Map<string, string>();

  constructor(options: DigestResolverOptions) {
    this.#options = options;
  }

  async rosterFor(clientAuths: readonly string[]): Promise<Acl> {
    const auths = [...new Set([this.#options.auth, ...clientAuths.toSorted()])];
    if (auths.some((auth) => !this.#ids.has(auth))) await repeatIfLost(() => this.#learn(auths));
    const [brokerId, ...clientIds] = auths.map((auth) => this.#ids.get(auth) as string);
    return rosterOf(brokerId as string, clientIds);
  }

  /** Finds the digests that are not cached yet. `auths` must start with the broker's credentials. */
  async #learn(auths: readonly string[]): Promise<void> {
    const { send } = this.#options;
    const path = posix.join(await this.#nearestNode(), PROBE_PREFIX + randomUUID());
    try {
      await send(transactionRequest([{ type: 'create', path, ephemeral: true }], () => OWNERS_ACL));
      for (const auth of auths)
        if (!this.#ids.has(auth)) this.#ids.set(auth, await this.#identify(path, auth));
    } finally {
      // If the removal fails, the node is removed when the session ends.
      await send(transactionRequest([{ type: 'remove', path }], () => [])).catch(() => {});
    }
  }

  /** Finds `/acl` or its nearest existing ancestor, where a broker needs the right to create a child in any case. */
  async #nearestNode(): Promise<string> {
    let path = this.#options.aclPath;
    while (path !== '/' && !(await this.#options.send(existsRequest(path, false))))
      path = posix.dirname(path);
    return path;
  }

  async #identify(probe: string, auth: string): Promise<string> {
    const user = quote(auth.slice(0, auth.indexOf(':')));
    const id = await this.#askFor(probe, auth);
    if (id === undefined) {
      const text = `ZooKeeper cannot tell the password of the client ${user} from zk.zkAuth. Use passwords in ASCII.`;
      throw new MetaqError('INVALID_CONFIG', text);
    }
    const twin = auth.replace(NOT_ASCII, (letter) =>
      String.fromCodePoint((letter.codePointAt(0) as number) ^ 1),
    );
    if (twin !== auth && (await this.#askFor(probe, twin, id)) === undefined) {
      this.#options.logger?.warn(
        {},
        `ZooKeeper takes all characters outside ASCII for the same one, which weakens the password of ${user}. ` +
          'A change of its locale or of its Java version would also lock that user out. Use a password in ASCII.',
      );
    }
    return id;
  }

  /** Returns the digest of `auth`, or `undefined` if it equals `knownId` or the broker's own digest. */
  async #askFor(probe: string, auth: string, knownId?: string): Promise<string | undefined> {
    const { auth: brokerAuth, connection: settings } = this.#options;
    const brokerId = this.#ids.get(brokerAuth);
    const connection = new ZooKeeperConnection({
      ...settings,
      auth: [brokerAuth, auth],
      onEvent() {},
      onWatch() {},
    });
    try {
      await connection.send(setAclRequest(probe, OWNERS_ACL));
      const acl = (await connection.send(aclRequest(probe))) ?? [];
      const ids = acl.filter(({ scheme }) => scheme === 'digest').map(({ id }) => id);
      // The digests must also work when an ACL spells them out, as the ACL of every other node does.
      await connection.send(setAclRequest(probe, ownedBy(ids)));
      await connection.send(transactionRequest([{ type: 'write', path: probe, data: '' }], () => []));
      return ids.find((id) => id !== brokerId && id !== knownId);
    } finally {
      await connection.close();
    }
  }
}
