import { once } from 'node:events';
import { MAX_TIMER_MS, stderrLogger } from '@metaq/common/client';
import { type Logger, MetaqError, quote } from '@metaq/common/protocol';
import { createConsumer, type From, type HandlerContext, type Message } from '@metaq/consumer';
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
import { inert } from '../terminal.ts';

interface ConsumeOptions {
  zookeeper?: string;
  json?: boolean;
  raw?: boolean;
  escape?: boolean;
  group?: string;
  from?: From;
  max?: number;
  tags?: string[];
}

/** The output for a batch. It ends before the first message that it cannot give exactly. */
interface Printout {
  output: string | Buffer;
  unprintable?: { message: Message; fault: string };
}

const MESSAGES_A_WRITE = 1000;

export async function consume(topics: string[], options: ConsumeOptions): Promise<void> {
  const { zookeeper, group, from, tags, max = Number.POSITIVE_INFINITY } = options;
  let isAbandoning = false;
  // Once it cannot go on, batches are left unfinished on purpose. Only a failure is still worth a warning.
  const logger: Logger = {
    ...stderrLogger,
    warn(fields, message) {
      if (!isAbandoning || 'err' in fields) stderrLogger.warn(fields, message);
    },
  };
  const stop = stopRequested();
  const consumer = await unlessStopped(createConsumer({ zookeeper, group, from, logger }), stop);

  let onClosed: (closed: Promise<void>) => void;
  const closed = new Promise<void>((resolve) => {
    onClosed = resolve;
  });
  let isClosing = false;
  // From the call on, no handler starts.
  const close = (timeoutMs?: number): void => {
    isClosing = true;
    onClosed(consumer.close({ timeoutMs }));
  };
  void stop.then(() => close());

  /** A handler that outlasts `close` leaves its batch for the next consumer. */
  const abandonBatch = async (signal: AbortSignal): Promise<void> => {
    isAbandoning = true;
    close(0);
    if (!signal.aborted) await once(signal, 'abort');
  };

  let left = max;
  let refusal: MetaqError | undefined;
  // A batch is committed only once it is written, and is never larger than what is left to print.
  const printBatch = async (messages: Message[], { signal }: HandlerContext): Promise<void> => {
    const { output, unprintable } = printoutOf(messages, options);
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
      maxMessages: () => Math.min(left, MESSAGES_A_WRITE),
    });
  } catch (error) {
    if (!isClosing) {
      await consumer.close();
      throw error;
    }
  }
  await closed;
  if (refusal) throw refusal;
}

function printoutOf(messages: Message[], options: ConsumeOptions): Printout {
  if (options.json) return { output: joinLines(messages.map(lineOfMessage)) };
  const { isTTY } = process.stdout;
  const lines = isTTY ? messages.map(lineOf).map(asReadableText) : messages.map(lineOf);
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
  { message, fault }: NonNullable<Printout['unprintable']>,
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

/** Resolves, once the system has taken it, to whether it did. */
function write(output: string | Buffer): Promise<boolean> {
  return new Promise((resolve) => {
    process.stdout.write(process.stdout.isTTY ? inert(output.toString()) : output, (error) =>
      resolve(!error),
    );
  });
}
