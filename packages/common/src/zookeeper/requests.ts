/// <reference path="./node-zookeeper-client.d.ts" />
import jute from 'node-zookeeper-client/lib/jute/index.js';
import { MetaqError, quote } from '../protocol/index.ts';
import type { Acl } from './acls.ts';
import { RefusedError, unavailable } from './failures.ts';
import type { Operation, ZNode } from './operations.ts';

/**
 * Describes a request for the code that does not read its packet: the in-memory registry and the tracker of ephemeral
 * nodes.
 */
export type RequestIntent =
  | { type: 'data' | 'children' | 'exists'; path: string }
  | { type: 'transaction'; operations: readonly Operation[] }
  | { type: 'acl' }
  | { type: 'sync' }
  | { type: 'unwatch' };

/** Holds a ZooKeeper request as the library's packet, with the function that decodes its reply. */
export interface Request<T> {
  intent: RequestIntent;
  packet: jute.Packet;
  decode(code: number, reply: jute.Reply): T;
}

/** A server closes the connection at a request of 1 MiB or more, and needs some room to pass a request to its peers. */
const MAX_REQUEST_BYTES = 1_000_000;

const READ_CODES = {
  data: jute.OP_CODES.GET_DATA,
  children: jute.OP_CODES.GET_CHILDREN2,
  exists: jute.OP_CODES.EXISTS,
};
const REMOVE_WATCHES = 18;
const ANY_WATCH_TYPE = 3;
const NO_NODE = -101;
const NO_AUTH = -102;
const ANY_VERSION = -1;
const PERSISTENT = 0;
const EPHEMERAL = 1;

export function dataRequest(path: string, watch: boolean): Request<ZNode | undefined> {
  return readRequest('data', path, watch, ({ data, stat }) => ({
    data: data?.toString() ?? '',
    version: stat.version,
    owner: stat.ephemeralOwner.readBigInt64BE() === 0n ? undefined : formatSessionId(stat.ephemeralOwner),
    createdZxid: stat.czxid.readBigInt64BE(),
    modifiedZxid: stat.mzxid.readBigInt64BE(),
    modifiedMs: Number(stat.mtime.readBigInt64BE()),
  }));
}

export function childrenRequest(path: string, watch: boolean): Request<string[] | undefined> {
  return readRequest('children', path, watch, ({ children }) => children);
}

/** This is the only request that can leave a watch on an absent node. */
export function existsRequest(path: string, watch: boolean): Request<true | undefined> {
  return readRequest('exists', path, watch, () => true);
}

/** The reply decodes to the new version of each node that was created or written. */
export function transactionRequest(
  operations: readonly Operation[],
  aclOf: (path: string) => Acl,
): Request<(number | undefined)[]> {
  const payload = new jute.TransactionRequest(
    operations.map((operation) => encodeOperation(operation, aclOf)),
  );
  return {
    intent: { type: 'transaction', operations },
    packet: packetOf(jute.OP_CODES.MULTI, payload, operations[0]?.path),
    decode(code, reply) {
      if (code !== 0) {
        const index = Math.max(0, reply?.results.findIndex(({ err }) => err) ?? 0);
        throw new RefusedError(code, operations[index]?.path ?? '/', index);
      }
      return operations.map(({ type }, i) => (type === 'create' ? 0 : reply.results[i]?.stat?.version));
    },
  };
}

/**
 * The reply comes once the server has caught up with the ensemble's leader. It therefore serves as the heartbeat: a
 * follower that has lost its leader still answers reads and pings for a while, though the leader may expire the
 * session.
 */
export function syncRequest(): Request<void> {
  return {
    intent: { type: 'sync' },
    packet: unsupportedPacketOf(jute.OP_CODES.SYNC, new jute.protocol.GetACLRequest('/')),
    decode(code) {
      if (code !== 0)
        throw unavailable(`ZooKeeper answered a sync with the error code ${code}.`, 'not-written');
    },
  };
}

/** Frees the server's watches on a path, which otherwise stay until they fire. It is no error if there are none. */
export function unwatchRequest(path: string): Request<void> {
  // The body of this request is a path and a number, like that of a delete request.
  const payload = new jute.protocol.DeleteRequest(path, ANY_WATCH_TYPE);
  return { intent: { type: 'unwatch' }, packet: unsupportedPacketOf(REMOVE_WATCHES, payload), decode() {} };
}

export function aclRequest(path: string): Request<Acl | undefined> {
  return {
    intent: { type: 'acl' },
    packet: packetOf(jute.OP_CODES.GET_ACL, new jute.protocol.GetACLRequest(path), path),
    decode(code, reply) {
      if (code === NO_NODE) return undefined;
      // A client that may not read the ACL is in none of its entries, so it gets an empty list.
      if (code === NO_AUTH) return [];
      if (code !== 0) throw new RefusedError(code, path);
      return reply.acl.map(({ perms, id: { scheme, id } }) => ({ perms, scheme, id }));
    },
  };
}

export function setAclRequest(path: string, acl: Acl): Request<void> {
  const payload = new jute.protocol.SetACLRequest(path, acl.map(encodeEntry), ANY_VERSION);
  return {
    intent: { type: 'acl' },
    packet: packetOf(jute.OP_CODES.SET_ACL, payload, path),
    decode(code) {
      if (code !== 0) throw new RefusedError(code, path);
    },
  };
}

/** Formats a session id as ZooKeeper's own tools print it. */
export function formatSessionId(id: Buffer): string {
  return `0x${id.readBigUInt64BE().toString(16)}`;
}

function readRequest<T>(
  type: keyof typeof READ_CODES,
  path: string,
  watch: boolean,
  pick: (reply: jute.Reply) => T,
): Request<T | undefined> {
  return {
    intent: { type, path },
    // All three reads have the same body.
    packet: packetOf(READ_CODES[type], new jute.protocol.GetDataRequest(path, watch), path),
    decode(code, reply) {
      if (code === NO_NODE) return undefined;
      if (code !== 0) throw new RefusedError(code, path);
      return pick(reply);
    },
  };
}

/** Bypasses the library's transaction builder, which reads version 0 as "any version". */
function encodeOperation(operation: Operation, aclOf: (path: string) => Acl): object {
  const { CREATE, SET_DATA, DELETE, CHECK } = jute.OP_CODES;
  const { path } = operation;
  if (operation.type === 'create') {
    const mode = operation.ephemeral ? EPHEMERAL : PERSISTENT;
    const acls = aclOf(path).map((entry) => ({ toRecord: () => encodeEntry(entry) }));
    return { type: CREATE, path, data: Buffer.from(operation.data ?? ''), acls, mode };
  }
  const version = operation.version ?? ANY_VERSION;
  if (version !== (version | 0)) throw new RangeError(`${version} is not a node's version`);
  if (operation.type === 'write') return { type: SET_DATA, path, version, data: Buffer.from(operation.data) };
  return { type: operation.type === 'remove' ? DELETE : CHECK, path, version };
}

function encodeEntry({ perms, scheme, id }: Acl[number]): jute.Payload {
  return new jute.data.ACL(perms, new jute.data.Id(scheme, id));
}

/**
 * The library closes the connection at the reply to a request type that it does not know. So the packet poses as a
 * delete, whose reply body the library ignores.
 */
function unsupportedPacketOf(type: number, payload: jute.Payload): jute.Packet {
  const header = new jute.protocol.RequestHeader(0, jute.OP_CODES.DELETE);
  const toBuffer = (): Buffer =>
    new jute.Request(new jute.protocol.RequestHeader(header.xid, type), payload).toBuffer();
  return { header, toBuffer };
}

function packetOf(type: number, payload: jute.Payload, path = '/'): jute.Packet {
  const bytes = payload.byteLength();
  if (bytes > MAX_REQUEST_BYTES) {
    throw new MetaqError(
      'LIMIT_EXCEEDED',
      `A ZooKeeper request for ${quote(path.slice(0, 500))} is ${bytes} bytes long, and the limit is ${MAX_REQUEST_BYTES}.`,
      { outcome: 'not-written' },
    );
  }
  return new jute.Request(new jute.protocol.RequestHeader(0, type), payload);
}
