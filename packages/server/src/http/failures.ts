import { type IncomingMessage, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import {
  type ErrorCode,
  hasCode,
  KAFKA_AT_WRONG_PORT,
  type Logger,
  MetaqError,
  protocolOf,
} from '@metaq/common/protocol';
import type { FastifyError, FastifyReply, FastifyRequest } from 'fastify';
import { HEADERS_TIMEOUT_MS, LINGER_MS } from './limits.ts';

/** This is the JSON form of an error in a reply. */
type Failure = Pick<MetaqError, 'code' | 'message' | 'retriable' | 'outcome' | 'messageId'>;

/** This is an error of the HTTP request itself. It carries its own status, which its code would not determine. */
export class HttpError extends MetaqError {
  readonly status: number;

  constructor(status: number, code: ErrorCode, message: string) {
    super(code, message);
    this.status = status;
  }
}

const NEAREST_NAME = / The nearest is ("(?:[^"\\]|\\.)*")\.$/;

const CODES_BY_STATUS: Record<number, ErrorCode[]> = {
  400: ['INVALID_OPTION', 'INVALID_NAME', 'INVALID_VALUE', 'LIMIT_EXCEEDED', 'OFFSET_OUT_OF_RANGE'],
  401: ['UNAUTHENTICATED'],
  403: ['FORBIDDEN', 'PUBLISH_REFUSED', 'SUBSCRIBE_REFUSED'],
  404: ['UNKNOWN_TOPIC', 'UNKNOWN_GROUP', 'UNKNOWN_BROKER', 'UNKNOWN_PARTITION', 'UNKNOWN_TRANSACTION'],
  413: ['MESSAGE_TOO_LARGE'],
  429: ['TOO_MANY_LOGINS'],
  500: ['INTERNAL', 'BAD_REGISTRY', 'ZOOKEEPER_REFUSED'],
  503: ['CLOSED'],
};

/** Returns the HTTP status of an error. A code that the table lacks gets 503 if it is retriable, and 409 otherwise. */
export function statusOf(error: MetaqError): number {
  if (error instanceof HttpError) return error.status;
  const listed = Object.entries(CODES_BY_STATUS).find(([, codes]) => codes.includes(error.code));
  if (listed) return Number(listed[0]);
  return error.retriable ? 503 : 409;
}

export function failureOf({ code, message, retriable, outcome, messageId }: MetaqError): { error: Failure } {
  return { error: { code, message, retriable, outcome, messageId } };
}

export function sendFailure(thrown: FastifyError, request: FastifyRequest, reply: FastifyReply): void {
  const error = withoutHiddenName(asMetaqError(thrown, request), request);
  const status = statusOf(error);
  if (status === 401) reply.header('www-authenticate', 'Basic realm="metaq", charset="UTF-8"');
  if (status === 429 || status === 503) reply.header('retry-after', 1);
  reply.code(status).type('application/json');
  const body = JSON.stringify(failureOf(error));
  if (hasUnreadBody(request)) {
    reply.headers({ connection: 'close', 'content-length': Buffer.byteLength(body) });
    reply.send(Readable.from(replyThenDrain(body, request.raw)));
  } else reply.send(body);
}

/** Removes the "nearest name" hint from an error if the caller has no right to see that topic or group. */
function withoutHiddenName(error: MetaqError, { principal }: FastifyRequest): MetaqError {
  const { code, message } = error;
  const hint = hasCode(error, 'UNKNOWN_TOPIC', 'UNKNOWN_GROUP') ? NEAREST_NAME.exec(message) : null;
  if (!hint) return error;
  const name = JSON.parse(hint[1] as string);
  const isVisible = code === 'UNKNOWN_TOPIC' ? principal.maySubscribe(name) : principal.mayUseGroup(name);
  return isVisible ? error : new MetaqError(code, message.slice(0, hint.index));
}

/** Reads the rest of a refused request before closing, or the caller would get a TCP reset instead of the reply. */
async function* replyThenDrain(body: string, request: IncomingMessage): AsyncGenerator<string> {
  yield body;
  await finished(request.resume(), { signal: AbortSignal.timeout(LINGER_MS) }).catch(() => {});
}

/** Sends an error on a connection whose bytes could not be read as an HTTP request, and closes it. */
export function refuseConnection(
  cause: Error & { rawPacket?: unknown },
  socket: Socket,
  logger: Logger,
): void {
  if (Buffer.isBuffer(cause.rawPacket) && protocolOf(cause.rawPacket) === 'kafka') {
    logger.warn({ client: socket.remoteAddress }, `Closing a connection. ${KAFKA_AT_WRONG_PORT}`);
    socket.destroy();
    return;
  }
  const error = connectionErrorOf(cause);
  const body = JSON.stringify(failureOf(error));
  const headers = {
    connection: 'close',
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(body),
  };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  if (socket.writable)
    socket.write(`HTTP/1.1 ${error.status} ${STATUS_CODES[error.status]}\r\n${lines.join('')}\r\n${body}`);
  socket.destroy();
}

function connectionErrorOf(cause: Error): HttpError {
  if (hasCode(cause, 'ERR_HTTP_REQUEST_TIMEOUT'))
    return new HttpError(408, 'TIMEOUT', `The request was too slow. Headers get ${HEADERS_TIMEOUT_MS} ms.`);
  if (hasCode(cause, 'HPE_HEADER_OVERFLOW'))
    return new HttpError(431, 'LIMIT_EXCEEDED', 'The headers of the request are too long.');
  return new HttpError(400, 'BAD_FRAME', 'This is not an HTTP request. The clients of metaq use serverPort.');
}

function asMetaqError(error: FastifyError | MetaqError, request: FastifyRequest): MetaqError {
  if (error instanceof MetaqError) return error;
  const { statusCode = 500 } = error;
  if (statusCode === 415)
    return new HttpError(415, 'INVALID_OPTION', 'Send the body with "Content-Type: application/json".');
  if (statusCode < 500) return new HttpError(statusCode, 'INVALID_OPTION', error.message);
  request.server.backend.logger.error({ err: error }, 'An HTTP request failed');
  return new MetaqError('INTERNAL', 'The request met a bug. The log of the broker has the details.');
}

function hasUnreadBody({ raw, headers }: FastifyRequest): boolean {
  return !raw.complete && ('transfer-encoding' in headers || Number(headers['content-length']) > 0);
}
