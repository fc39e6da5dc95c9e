// The parts of node-zookeeper-client 1.1.3 that this folder drives. They are not its public API, hence the pin.

declare module 'node-zookeeper-client/lib/jute/index.js' {
  namespace jute {
    interface Payload {
      byteLength(): number;
    }
    interface Header {
      xid: number;
      type: number;
    }
    interface Packet {
      header: Header;
      toBuffer(): Buffer;
    }
    interface Stat {
      czxid: Buffer;
      mzxid: Buffer;
      mtime: Buffer;
      version: number;
      ephemeralOwner: Buffer;
    }
    /** Each kind of request fills its own fields. */
    interface Reply {
      data?: Buffer;
      stat: Stat;
      children: string[];
      acl: { perms: number; id: { scheme: string; id: string } }[];
      results: { err?: number; stat?: Stat }[];
    }

    const OP_CODES: Record<
      | 'CREATE'
      | 'DELETE'
      | 'EXISTS'
      | 'GET_DATA'
      | 'SET_DATA'
      | 'SYNC'
      | 'GET_CHILDREN2'
      | 'CHECK'
      | 'MULTI'
      | 'GET_ACL'
      | 'SET_ACL',
      number
    >;
    const Request: new (header: Header, payload: Payload) => Packet;
    const TransactionRequest: new (operations: object[]) => Payload;
    const protocol: {
      RequestHeader: new (xid: number, type: number) => Header;
      GetDataRequest: new (path: string, watch: boolean) => Payload;
      DeleteRequest: new (path: string, version: number) => Payload;
      GetACLRequest: new (path: string) => Payload;
      SetACLRequest: new (path: string, acl: Payload[], version: number) => Payload;
    };
    const data: {
      ACL: new (perms: number, id: Payload) => Payload;
      Id: new (scheme: string, id: string) => Payload;
    };
  }
  export default jute;
}

declare module 'node-zookeeper-client/lib/ConnectionManager.js' {
  import type { Socket } from 'node:net';
  import type jute from 'node-zookeeper-client/lib/jute/index.js';

  export default class ConnectionManager {
    static STATES: Record<'CONNECTED' | 'SESSION_EXPIRED' | 'AUTHENTICATION_FAILED', number>;
    constructor(
      connectString: string,
      options: { sessionTimeout: number; sessionId?: Buffer; sessionPassword?: Buffer },
      onState: (state: number) => void,
    );
    socket: Socket;
    xid: number;
    zxid: Buffer;
    sessionId: Buffer;
    sessionPassword: Buffer;
    sessionTimeout: number;
    connectTimeoutHandler: NodeJS.Timeout;
    watcherManager: { isEmpty(): boolean; emit(event: { path: string }): void };
    findNextServer(use: (server: { host: string; port: number }) => void): void;
    addAuthInfo(scheme: string, auth: Buffer): void;
    connect(): void;
    close(): void;
    onSocketData(bytes: Buffer): void;
    queue(packet: jute.Packet, done: (error: unknown, response?: { payload: jute.Reply }) => void): void;
  }
}
