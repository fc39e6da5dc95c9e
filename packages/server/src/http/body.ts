import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import { MetaqError } from '@metaq/common/protocol';
import { parseJson } from '@metaq/common/records';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { HttpError } from './failures.ts';
import { BODY_BUDGET_BYTES, BODY_PACE, SMALL_BODY_BYTES } from './limits.ts';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** A route sets this in place of `bodyLimit` if the limit depends on its path's parameters. */
    bodyLimitOf?(params: unknown): number;
  }
}

/** Limits the JSON values in a body, since two or three bytes of text make a value that takes far more memory. */
const MAX_VALUES = 1_000_000;
const UTF_8 = new TextDecoder();

type SizeCheck = (bytes: number) => MetaqError | undefined;
type Done = (error: Error | null, body?: unknown) => void;

/** Accepts only JSON bodies, and limits the size and upload speed of each one and the memory of all together. */
export function readBodies(http: FastifyInstance): void {
  const budget = new BodyMemoryBudget();
  http.removeAllContentTypeParsers();
  http.addContentTypeParser('application/json', (request, stream, done) => {
    const { 'content-encoding': encoding = 'identity', 'content-length': length } = request.headers;
    const { routeOptions, params } = request;
    const bodyLimit = routeOptions.config.bodyLimitOf?.(params) ?? routeOptions.bodyLimit;
    const check: SizeCheck = (bytes) =>
      bytes > bodyLimit ? tooLarge(bodyLimit) : budget.take(request, bytes);
    if (encoding !== 'identity') done(new HttpError(415, 'INVALID_OPTION', 'Send the body uncompressed.'));
    else if (Number(length) > bodyLimit) done(tooLarge(bodyLimit));
    else collect(stream, check, done);
  });
  http.addHook('onSend', (request, _reply, _payload, done) => {
    budget.release(request);
    done();
  });
}

/** Limits the memory of all request bodies. It counts received bytes, so an announced size reserves nothing. */
class BodyMemoryBudget {
  readonly #taken = new Map<FastifyRequest, number>();
  #bytes = 0;

  /** Records that a body has grown to `bytes`. Returns an error if it does not fit and other bodies hold memory. */
  take(request: FastifyRequest, bytes: number): MetaqError | undefined {
    if (bytes <= SMALL_BODY_BYTES) return undefined;
    this.release(request);
    if (this.#bytes > 0 && this.#bytes + bytes > BODY_BUDGET_BYTES) {
      const text = `Other requests fill the ${BODY_BUDGET_BYTES} bytes that this broker has for bodies. Try again.`;
      return new MetaqError('BUFFER_FULL', text, { outcome: 'not-written' });
    }
    this.#taken.set(request, bytes);
    this.#bytes += bytes;
    return undefined;
  }

  release(request: FastifyRequest): void {
    this.#bytes -= this.#taken.get(request) ?? 0;
    this.#taken.delete(request);
  }
}

function collect(stream: IncomingMessage, check: SizeCheck, done: Done): void {
  const chunks: Buffer[] = [];
  let bytes = 0;
  let dueBytes = BODY_PACE.bytes;
  let paceCheck: NodeJS.Immediate | undefined;
  const pace = setInterval(() => {
    // The check runs after pending input has been read, because this process may be the one that was slow.
    paceCheck = setImmediate(() => {
      if (bytes < dueBytes) fail(tooSlow());
      dueBytes = bytes + BODY_PACE.bytes;
    });
  }, BODY_PACE.intervalMs);

  function onData(chunk: Buffer): void {
    bytes += chunk.length;
    chunks.push(chunk);
    const refusal = check(bytes);
    if (refusal) fail(refusal);
  }
  function onEnd(): void {
    stop();
    let body: unknown;
    try {
      body = bytes === 0 ? undefined : readJson(Buffer.concat(chunks.splice(0), bytes));
    } catch (error) {
      done(error as Error);
      return;
    }
    done(null, body);
  }
  function onError(): void {
    fail(new HttpError(400, 'CONNECTION_LOST', 'The body was cut short.'));
  }
  function fail(error: MetaqError): void {
    stop();
    done(error);
  }
  function stop(): void {
    clearInterval(pace);
    clearImmediate(paceCheck);
    stream.off('data', onData).off('end', onEnd).off('error', onError);
  }
  // The caller may have disconnected while its password was being checked.
  if (stream.destroyed) onError();
  else stream.on('data', onData).on('end', onEnd).on('error', onError);
}

function tooLarge(limit: number): MetaqError {
  return new HttpError(413, 'LIMIT_EXCEEDED', `The body is over the limit of ${limit} bytes.`);
}

function tooSlow(): MetaqError {
  const { bytes, intervalMs } = BODY_PACE;
  const text = `The body came slower than the limit of ${bytes} bytes in ${intervalMs} ms.`;
  return new HttpError(408, 'TIMEOUT', text);
}

function readJson(bytes: Buffer): unknown {
  if (isUtf8(bytes)) return parseJson(UTF_8.decode(bytes), 'The body', MAX_VALUES);
  throw new MetaqError('INVALID_VALUE', 'The body is not UTF-8. Send bytes as "valueBase64".');
}
