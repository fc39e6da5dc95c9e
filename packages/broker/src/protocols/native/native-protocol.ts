import { encodeFrame, MetaqError, toWireError } from '@metaq/common/protocol';
import type { FramedSocket, Protocol, ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { NativeSession, type SessionOptions } from './session.ts';

const TLS_REQUIRED = new MetaqError(
  'TLS_FAILED',
  'it speaks only TLS. Set the tls option or METAQ_TLS_CA, or [tls] on a broker',
);

/**
 * The protocol of metaq's own clients and replicas. It owns the open sessions, and tells them of changes in the
 * replica's state. Requests are pipelined, and replies leave in any order.
 */
export class NativeProtocol implements Protocol {
  readonly tlsRequiredReply = Buffer.concat(encodeFrame([0, toWireError(TLS_REQUIRED)], []));
  readonly #options: SessionOptions;
  readonly #sessions = new Set<NativeSession>();
  #announcedProblem: string | undefined;

  constructor(options: SessionOptions, isStopping: () => boolean) {
    const { replication } = options;
    this.#options = options;
    replication.watchClients(() => [...this.#sessions].some((session) => session.isActiveClient));
    replication.on('leading', ({ signal }) => {
      // Every accepted batch has been answered by now, so clients can be told that their other requests did nothing.
      signal.addEventListener('abort', () => {
        const reason = new MetaqError(
          'NOT_LEADER',
          isStopping() ? 'it is stopping' : 'it has stopped leading',
        );
        for (const session of this.#sessions) session.endIfClient(reason);
      });
    });
  }

  serve(connection: ServerConnection, openSocket: OpenSocket): FramedSocket {
    const session = new NativeSession(this.#options, connection, openSocket, () => this.tick());
    this.#sessions.add(session);
    connection.once('close', () => this.#sessions.delete(session));
    return session.channel;
  }

  /** Tells clients when the replica's problem has changed, so that their health is right even while they are idle. */
  tick(): void {
    const { problem } = this.#options.replication;
    if (problem?.message === this.#announcedProblem) return;
    this.#announcedProblem = problem?.message;
    for (const session of this.#sessions) session.announce(problem);
  }
}
