import { once } from 'node:events';
import { MAX_TIMER_MS, stderrLogger } from '@metaq/common/client';
import type { Logger } from '@metaq/common/protocol';
import { createConsumer, type From, type HandlerContext, type Message } from '@metaq/consumer';
import { lineOfMessage } from '../pipe/json-lines.ts';
import { textOfMessages } from '../pipe/text-lines.ts';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { inert } from '../terminal.ts';

interface ConsumeOptions {
  zookeeper?: string;
  json?: boolean;
  group?: string;
  from?: From;
  max?: number;
  tags?: string[];
}

const MESSAGES_A_WRITE = 1000;

export async function consume(topics: string[], options: ConsumeOptions): Promise<void> {
  const { zookeeper, json, group, from, tags, max = Number.POSITIVE_INFINITY } = options;
  let isOutputGone = false;
  // Once the output is gone, batches are left unfinished on purpose. Only a failure is still worth a warning.
  const logger: Logger = {
    ...stderrLogger,
    warn(fields, message) {
      if (!isOutputGone || 'err' in fields) stderrLogger.warn(fields, message);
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

  let left = max;
  // A batch is committed only once it is written, and is never larger than what is left to print.
  const printBatch = async (messages: Message[], { signal }: HandlerContext): Promise<void> => {
    const written = write(json ? `${messages.map(lineOfMessage).join('\n')}\n` : textOfMessages(messages));
    left -= messages.length;
    if (left === 0) close(MAX_TIMER_MS);
    if (await written) return;
    // A handler that outlasts `close` leaves its batch for the next consumer.
    isOutputGone = true;
    close(0);
    if (!signal.aborted) await once(signal, 'abort');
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
}

/** Resolves, once the system has taken it, to whether it did. */
function write(output: string | Buffer): Promise<boolean> {
  return new Promise((resolve) => {
    process.stdout.write(process.stdout.isTTY ? inert(output.toString()) : output, (error) =>
      resolve(!error),
    );
  });
}
