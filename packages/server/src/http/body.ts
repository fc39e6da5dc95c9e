import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import { MetaqError } from '@metaq/common/protocol';
import { parseJson } from '@metaq/common/records';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { HttpError } from './failures.ts';
import { BODY_BUDGET_BYTES, BODY_PACE, SMALL_BODY_BYTES } from './limits.ts';

/** Two or three bytes of text make one, which takes many times that in memory. */
const MAX_VALUES = 1_000_000;
const UTF_8 = new TextDecoder();

type SizeCheck = (bytes: number) => MetaqError | undefined;
type Done = (error: Error | null, body?: unknown) => void;

/** Reads JSON bodies, and no others, within limits on their size, their pace and the memory of them all. */
export function readBodies(http: FastifyInstance): void {
  const budget = new BodyMemoryBudget();
  http.removeAllContentTypeParsers();
  http.addContentTypeParser('application/json', (request, stream, done) => {
    const { 'content-encoding': encoding = 'identity', 'content-length': length } = request.headers;
    const { bodyLimit } = request.routeOptions;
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

/** Counts bytes as they come, so that a body which is announced and never sent takes nothing from others. */
class BodyMemoryBudget {
  readonly #taken = new Map<FastifyRequest, number>();
  #bytes = 0;

  /** Refuses a request that has grown to `bytes`, unless there is room or it is alone. */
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
    // After the sockets have been read: this process may be the one that was slow.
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
  // The caller may have left while its password was checked.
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
