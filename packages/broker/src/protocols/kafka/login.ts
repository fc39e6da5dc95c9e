import type { MetaqError } from '@metaq/common/protocol';
import type { RequestErrorMapper } from '../../api/request-error-mapper.ts';
import type { ServerConnection } from '../../transport/server-connection.ts';
import type { SaslAuthenticate, SaslHandshake } from './apis/sasl.ts';
import { LENGTH_BYTES, type RequestOf, type ResponseOf } from './codec/index.ts';
import { errorFieldsOf, KAFKA_ERRORS, KafkaError } from './errors.ts';
import { SASL_MECHANISMS, type SaslExchange } from './sasl-mechanisms.ts';

const MECHANISMS = [...SASL_MECHANISMS.keys()];

/**
 * The SASL login of one connection. It owns the exchange that is under way. A connection logs in once, and is ended
 * after a failure. A broker without users accepts any login, and needs none.
 */
export class SaslLogin {
  readonly #connection: ServerConnection;
  readonly #errors: RequestErrorMapper;
  #exchange: SaslExchange | undefined;
  #handshakeVersion: number | undefined;

  constructor(connection: ServerConnection, errors: RequestErrorMapper) {
    this.#connection = connection;
    this.#errors = errors;
  }

  /** If this is true, the next frame is a token without a header, and must be given to `answerBareToken`. */
  get expectsBareToken(): boolean {
    return this.#exchange !== undefined && this.#handshakeVersion === 0;
  }

  handshake(
    { mechanism }: RequestOf<typeof SaslHandshake>,
    version: number,
  ): ResponseOf<typeof SaslHandshake> {
    if (this.#handshakeVersion !== undefined)
      return { errorCode: KAFKA_ERRORS.ILLEGAL_SASL_STATE, mechanisms: [] };
    this.#handshakeVersion = version;
    this.#exchange = SASL_MECHANISMS.get(mechanism)?.(this.#connection);
    if (this.#exchange) return { mechanisms: MECHANISMS };
    const text = `The broker's SASL mechanisms are ${MECHANISMS.join(', ')}.`;
    return { ...this.#fail(new KafkaError('UNSUPPORTED_SASL_MECHANISM', text)), mechanisms: MECHANISMS };
  }

  async authenticate({
    authBytes,
  }: RequestOf<typeof SaslAuthenticate>): Promise<ResponseOf<typeof SaslAuthenticate>> {
    try {
      return { authBytes: await this.#step(authBytes) };
    } catch (error) {
      const failure = this.#errors.asFailure(error);
      // Kafka's clients give up for good after a refused login, but connect again after a closed connection.
      if (failure.retriable) throw failure;
      return this.#fail(failure);
    }
  }

  /** Returns the frame to answer with. This form has no way to report an error, so it rejects. */
  async answerBareToken(token: Buffer): Promise<Buffer[]> {
    const answer = await this.#step(Buffer.from(token));
    const length = Buffer.alloc(LENGTH_BYTES);
    length.writeInt32BE(answer.length);
    return [length, answer];
  }

  async #step(received: Buffer): Promise<Buffer> {
    if (!this.#exchange) throw new KafkaError('ILLEGAL_SASL_STATE', 'No SASL login is under way.');
    const { token, principal } = await this.#exchange(received);
    if (principal) {
      this.#exchange = undefined;
      this.#connection.admit(principal);
    }
    return token;
  }

  /** The response is still sent, because a connection that ends first answers the requests that it has started. */
  #fail(error: MetaqError): { errorCode: number; errorMessage: string } {
    this.#connection.end(this.#errors.refuse(error));
    return errorFieldsOf(error, { UNAUTHENTICATED: 'SASL_AUTHENTICATION_FAILED' });
  }
}
