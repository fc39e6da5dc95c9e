import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { createProducer, type Producer } from '@metaq/producer';
import { LineSender, MAX_LINE_BYTES } from '../pipe/line-sender.ts';
import { type Line, LineSplitter, type Splitter, WholeInput } from '../pipe/line-splitter.ts';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { tell } from '../terminal.ts';

interface ProduceOptions {
  zookeeper?: string;
  brokers?: string[];
  compression?: 'none' | 'lz4' | 'gzip';
  json?: boolean;
  raw?: boolean;
  key?: string;
  tag?: string;
  header?: Record<string, string>;
}

/** Ctrl-C also reaches whatever writes to the pipe, and what that has written should still be sent. */
const LAST_INPUT_MS = 1000;

export async function produce(
  topic: string,
  { zookeeper, brokers, compression, json, raw, key, tag, header }: ProduceOptions,
): Promise<void> {
  checkName('topic', topic);
  const stop = stopRequested();
  const producer = await unlessStopped(createProducer({ zookeeper, brokers, compression }), stop);
  const given = Object.entries({ key, tag, headers: header }).filter(([, value]) => value !== undefined);
  const sender = new LineSender(producer, topic, { json, defaults: Object.fromEntries(given) });
  let isWhole: boolean;
  try {
    // A wrong topic is refused before any input is taken.
    await unlessStopped(producer.partitions(topic), stop);
    if (process.stdin.isTTY) tell(`Type ${raw ? 'the message' : 'one message a line'}, and end with Ctrl-D.`);
    const splitter = raw ? new WholeInput(MAX_LINE_BYTES) : new LineSplitter(MAX_LINE_BYTES);
    isWhole = await sendInput(splitter, sender, producer, stop);
  } finally {
    await producer.close();
  }

  const { read, sent, refused, failure } = sender;
  const count = `Sent ${sent} ${sent === 1 ? 'message' : 'messages'} to ${quote(topic)}`;
  if (failure) {
    const { line, error } = failure;
    throw new MetaqError(
      error.code,
      `line ${line} failed. ${error.message} ${count}, and stopped after line ${read}.`,
    );
  }
  if (refused > 0) throw new MetaqError('INVALID_VALUE', `${count}, and refused ${refused}.`);
  if (!isWhole && !process.stdin.isTTY) {
    throw new MetaqError('ABORTED', `${count}, and was stopped after line ${read}, before the input ended.`);
  }
  if (process.stderr.isTTY) tell(`${count}.`);
}

/** Resolves once all that it took has settled, to whether that was the whole input. */
async function sendInput(
  splitter: Splitter,
  sender: LineSender,
  producer: Producer,
  stop: Promise<void>,
): Promise<boolean> {
  const { stdin } = process;
  const unsettled = new Set<Promise<void>>();
  let isCutShort = false;
  // The input may be silent for good, as under `tail -f`, so the wait for it has to be broken.
  const cutShort = (): void => {
    isCutShort = true;
    stdin.destroy();
  };
  const send = (lines: Line[]): void => {
    const sending = sender.send(lines).then(() => {
      unsettled.delete(sending);
      if (sender.failure) cutShort();
    });
    unsettled.add(sending);
  };

  let isStopped = false;
  void stop.then(() => {
    isStopped = true;
    setTimeout(cutShort, stdin.isTTY ? 0 : LAST_INPUT_MS).unref();
  });
  try {
    for await (const chunk of stdin) {
      send(splitter.push(chunk));
      await producer.ready();
    }
  } catch (error) {
    if (!isCutShort) throw error;
  }
  // After a signal, a line with no ending may be half of one.
  const last = splitter.end();
  const isWhole = !isCutShort && !(isStopped && last.length > 0);
  if (isWhole) send(last);
  await Promise.all(unsettled);
  return isWhole;
}
