import type { FramedSocket, Protocol, ServerConnection } from '../../transport/server-connection.ts';
import type { OpenSocket } from '../../transport/sockets.ts';
import { ADVERTISED_APIS } from './request-dispatcher.ts';
import { KafkaSession, type KafkaSessionOptions } from './session.ts';

/**
 * The protocol of Kafka's clients. It owns the open sessions. They outlive a change of leader, because every replica
 * answers for the cluster's metadata, and a request that needs the leader is refused with a code that says so.
 */
export class KafkaProtocol implements Protocol {
  readonly tlsRequiredReply = Buffer.alloc(0);
  readonly #options: KafkaSessionOptions;
  readonly #sessions = new Set<KafkaSession>();

  constructor(options: KafkaSessionOptions) {
    this.#options = options;
    for (const { name } of ADVERTISED_APIS) options.counters.kafka.requests[name] = 0;
    options.replication.watchClients(() => [...this.#sessions].some((session) => session.isActiveClient));
    options.replication.on('leading', ({ signal }) =>
      signal.addEventListener('abort', () => {
        for (const session of this.#sessions) session.onLeadershipLost();
      }),
    );
  }

  serve(connection: ServerConnection, openSocket: OpenSocket): FramedSocket {
    const session = new KafkaSession(this.#options, connection, openSocket);
    this.#sessions.add(session);
    const { kafka } = this.#options.counters;
    kafka.connections++;
    connection.once('close', () => {
      this.#sessions.delete(session);
      kafka.connections--;
    });
    return session;
  }

  tick(): void {}
}
