import { once } from 'node:events';
import { deferred } from '@metaq/common/async';
import { MAX_TIMER_MS, stderrLogger } from '@metaq/common/client';
import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import { createConsumer, type Encoding, type From, type HandlerContext, type Message } from '@metaq/consumer';
import { lineOfMessage } from '../pipe/json-lines.ts';
import {
  asReadableText,
  faultOfLine,
  joinLines,
  joinWithoutEndings,
  lineOf,
  withEscapedLineFeeds,
} from '../pipe/text-lines.ts';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { escapeForTerminal } from '../terminal.ts';

interface ConsumeOptions {
  zookeeper?: string;
  encoding?: Encoding;
  json?: boolean;
  raw?: boolean;
  escape?: boolean;
  group?: string;
  from?: From;
  max?: number;
  tags?: string[];
}

/** Holds the output for one batch, up to the first message whose value cannot be printed exactly. */
interface BatchOutput {
  output: string | Buffer;
  unprintable?: { message: Message; fault: string };
}

const MESSAGES_PER_WRITE = 1000;

export async function consume(topics: string[], options: ConsumeOptions): Promise<void> {
  const { zookeeper, group, from, tags, encoding, max = Number.POSITIVE_INFINITY } = options;
  let isAbandoning = false;
  // After the output has failed, batches are left unfinished on purpose, so only warnings with an error are shown.
  const logger: Logger = {
    ...stderrLogger,
    warn(fields, message) {
      if (!isAbandoning || 'err' in fields) stderrLogger.warn(fields, message);
    },
  };
  const stop = stopRequested();
  const consumer = await unlessStopped(createConsumer({ zookeeper, group, from, logger }), stop);

  const closed = deferred();
  let isClosing = false;
  // No handler starts after `close` has been called.
  const close = (timeoutMs?: number): void => {
    isClosing = true;
    closed.resolve(consumer.close({ timeoutMs }));
  };
  void stop.then(() => close());

  /** Closes the consumer while this handler is still running, so that its batch is not committed. */
  const abandonBatch = async (signal: AbortSignal): Promise<void> => {
    isAbandoning = true;
    close(0);
    if (!signal.aborted) await once(signal, 'abort');
  };

  let left = max;
  let refusal: MetaqError | undefined;
  // A batch is committed only once it is written, and is never larger than what is left to print.
  const printBatch = async (messages: Message[], { signal }: HandlerContext): Promise<void> => {
    const { output, unprintable } = outputOf(messages, options);
    const written = write(output);
    left -= messages.length;
    if (unprintable) {
      refusal = refusalOf(unprintable, group);
      consumer.pause();
    } else if (left === 0) close(MAX_TIMER_MS);
    if (!(await written)) return abandonBatch(signal);
    if (!unprintable) return;
    // The seek commits the part of the batch that was written, and no more.
    const { topic, partition, offset } = unprintable.message;
    await consumer.seek(topic, partition, offset).then(
      () => close(MAX_TIMER_MS),
      () => abandonBatch(signal),
    );
  };

  try {
    await consumer.subscribeBatches(topics, printBatch, {
      tags,
      encoding,
      maxMessages: () => Math.min(left, MESSAGES_PER_WRITE),
    });
  } catch (error) {
    if (!isClosing) {
      await consumer.close();
      throw error;
    }
  }
  await closed.promise;
  if (refusal) throw refusal;
}

function outputOf(messages: Message[], options: ConsumeOptions): BatchOutput {
  if (options.json) return { output: joinLines(messages.map(lineOfMessage)) };
  const { isTTY } = process.stdout;
  const values = messages.map((message) => (options.raw && message.isTombstone ? '' : lineOf(message)));
  const lines = isTTY ? values.map(asReadableText) : values;
  if (options.raw) return { output: joinWithoutEndings(lines) };
  if (options.escape || isTTY) return { output: joinLines(lines.map(withEscapedLineFeeds)) };
  for (const [at, line] of lines.entries()) {
    const fault = faultOfLine(line);
    if (fault === undefined) continue;
    return {
      output: joinLines(lines.slice(0, at)),
      unprintable: { message: messages[at] as Message, fault },
    };
  }
  return { output: joinLines(lines) };
}

function refusalOf(
  { message, fault }: NonNullable<BatchOutput['unprintable']>,
  group: string | undefined,
): MetaqError {
  const { topic, partition, offset } = message;
  return new MetaqError(
    'INVALID_VALUE',
    `Stopped before offset ${offset} of partition ${partition} of ${quote(topic)}` +
      `${group === undefined ? '' : ', which is not committed'}. Its value ${fault}, so a line cannot hold it exactly. ` +
      'Use --json for whole messages, which "metaq produce --json" reads back, --raw for the bytes alone, or --escape ' +
      'to have line feeds spelled \\n.',
  );
}

/** Writes to standard output, and resolves to whether the write succeeded. */
function write(output: string | Buffer): Promise<boolean> {
  return new Promise((resolve) => {
    process.stdout.write(process.stdout.isTTY ? escapeForTerminal(output.toString()) : output, (error) =>
      resolve(!error),
    );
  });
}
