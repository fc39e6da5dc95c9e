import { connect } from 'node:net';
import { type ConnectionOptions, connect as connectTls } from 'node:tls';
import { SaslAuthenticate, SaslHandshake } from '../../packages/broker/src/protocols/kafka/apis/sasl.ts';
import {
  type Decoded,
  type Encodable,
  type KafkaApi,
  Reader,
  type Table,
} from '../../packages/broker/src/protocols/kafka/codec/index.ts';

/** Sends any table's request to a Kafka port on loopback. Requests may be pipelined. */
export class RawKafkaClient {
  readonly socket;
  /** Resolves when the connection has closed. Unanswered requests reject then. */
  readonly closed: Promise<void>;
  clientId: string | null = 'test';
  readonly #waiting = [];
  #received = Buffer.alloc(0);
  #correlationId = 0;

  constructor(port: number, tls?: ConnectionOptions) {
    const address = { host: '127.0.0.1', port };
    this.socket = (tls ? connectTls({ ...address, ...tls }) : connect(address)).setNoDelay(true);
    this.socket.on('error', () => {}).on('data', (chunk) => this.#receive(chunk));
    this.closed = new Promise((resolve) => this.socket.once('close', () => resolve()));
  }

  /** Fields that are left out have their defaults. The version is the newest unless one is given. */
  async request<Request extends Table, Response extends Table>(
    api: KafkaApi<Request, Response>,
    request: Partial<Encodable<Request>> = {},
    version = api.versions[1],
  ): Promise<Decoded<Response>> {
    const correlationId = this.send(api, request, version);
    const reader = new Reader(await this.nextFrame(), Number.POSITIVE_INFINITY);
    const answered = reader.int32();
    if (answered !== correlationId) throw new Error(`Request ${correlationId} got the reply to ${answered}.`);
    const response = api.readResponse(reader, version);
    if (reader.remainingBytes > 0) throw new Error(`${api.name} v${version} has bytes after its last field.`);
    return response;
  }

  /** Sends a request without waiting for a response, and returns its correlation id. */
  send(api, request, version = api.versions[1]) {
    const correlationId = ++this.#correlationId;
    const header = { version, correlationId, clientId: this.clientId };
    this.socket.write(Buffer.concat(api.encodeRequest(header, request)));
    return correlationId;
  }

  /** Resolves to the next frame that nobody waits for yet, without its length. */
  nextFrame(): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      const fail = () => reject(new Error('The broker closed the connection.'));
      if (this.socket.closed) return fail();
      this.socket.setMaxListeners(0).once('close', fail);
      this.#waiting.push((frame) => {
        this.socket.off('close', fail);
        resolve(frame);
      });
    });
  }

  async logIn(user: string, password: string) {
    await this.request(SaslHandshake, { mechanism: 'PLAIN' });
    return this.request(SaslAuthenticate, { authBytes: Buffer.from(`\0${user}\0${password}`) });
  }

  close() {
    this.socket.destroy();
  }

  #receive(chunk: Buffer) {
    this.#received = Buffer.concat([this.#received, chunk]);
    while (this.#received.length >= 4 && this.#received.length >= 4 + this.#received.readUInt32BE(0)) {
      const end = 4 + this.#received.readUInt32BE(0);
      this.#waiting.shift()?.(this.#received.subarray(4, end));
      this.#received = this.#received.subarray(end);
    }
  }
}

/** Opens a connection that is closed when the test ends. */
export function kafkaClient({ onTestFinished }, port: number, tls?: ConnectionOptions) {
  const client = new RawKafkaClient(port, tls);
  onTestFinished(() => client.close());
  return client;
}
