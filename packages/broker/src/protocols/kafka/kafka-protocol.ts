import type { FramedSocket, Protocol, ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { KafkaSession, type KafkaSessionOptions } from './session.ts';

/** This is TLS's fatal alert `protocol_version`. Kafka's clients know it as the sign of a port that needs TLS. */
const TLS_ALERT = Buffer.from([0x15, 0x03, 0x03, 0x00, 0x02, 0x02, 0x46]);

/**
 * The protocol of Kafka's clients. It owns the open sessions. They outlive a change of leader, because every replica
 * answers for the cluster's metadata, and a request that needs the leader is refused with a code that says so.
 */
export class KafkaProtocol implements Protocol {
  readonly tlsRequiredReply = TLS_ALERT;
  readonly #options: KafkaSessionOptions;
  readonly #sessions = new Set<KafkaSession>();

  constructor(options: KafkaSessionOptions) {
    this.#options = options;
    options.replication.on('leading', ({ signal }) =>
      signal.addEventListener('abort', () => {
        for (const session of this.#sessions) session.onLeadershipLost();
      }),
    );
  }

  serve(connection: ServerConnection, openSocket: OpenSocket): FramedSocket {
    const session = new KafkaSession(this.#options, connection, openSocket);
    this.#sessions.add(session);
    connection.once('close', () => this.#sessions.delete(session));
    return session;
  }

  tick(): void {}
}
