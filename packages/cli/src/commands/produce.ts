import { checkName, MetaqError, quote } from '@metaq/common/protocol';
import { createProducer, type Encoding, type Producer } from '@metaq/producer';
import { LineSender, MAX_LINE_BYTES } from '../pipe/line-sender.ts';
import { type InputLine, LineSplitter, type Splitter, WholeInputCollector } from '../pipe/line-splitter.ts';
import { stopRequested, unlessStopped } from '../stop-signal.ts';
import { counted } from '../table.ts';
import { tell } from '../terminal.ts';

interface ProduceOptions {
  zookeeper?: string;
  brokers?: string[];
  compression?: 'none' | 'lz4' | 'gzip';
  encoding?: Encoding;
  json?: boolean;
  raw?: boolean;
  key?: string;
  tag?: string;
  header?: Record<string, string>;
}

/** Input is read for this long after Ctrl-C, which also stops the pipe's writer, so that its last lines are sent. */
const LAST_INPUT_MS = 1000;

export async function produce(topic: string, options: ProduceOptions): Promise<void> {
  const { zookeeper, brokers, compression, encoding, json, raw, key, tag, header } = options;
  checkName('topic', topic);
  const stop = stopRequested();
  const producer = await unlessStopped(createProducer({ zookeeper, brokers, compression }), stop);
  const given = Object.entries({ key, tag, headers: header, encoding }).filter(
    ([, value]) => value !== undefined,
  );
  const sender = new LineSender(producer, topic, { json, defaults: Object.fromEntries(given) });
  let isWhole: boolean;
  try {
    // A wrong topic is refused before any input is taken.
    await unlessStopped(producer.partitions(topic), stop);
    if (process.stdin.isTTY) tell(`Type ${raw ? 'the message' : 'one message a line'}, and end with Ctrl-D.`);
    const splitter = raw ? new WholeInputCollector(MAX_LINE_BYTES) : new LineSplitter(MAX_LINE_BYTES);
    isWhole = await sendInput(splitter, sender, producer, stop);
  } finally {
    await producer.close();
  }

  const { read, sent, refused, failure } = sender;
  const count = `Sent ${counted(sent, 'message')} to ${quote(topic)}`;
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

/** Sends standard input. Once every send has settled, it resolves to whether it reached the end of the input. */
async function sendInput(
  splitter: Splitter,
  sender: LineSender,
  producer: Producer,
  stop: Promise<void>,
): Promise<boolean> {
  const { stdin } = process;
  const unsettled = new Set<Promise<void>>();
  let isCutShort = false;
  // The input may stay silent forever, as under `tail -f`, so stopping has to destroy the stream.
  const cutShort = (): void => {
    isCutShort = true;
    stdin.destroy();
  };
  const send = (lines: InputLine[]): void => {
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
  // After a signal, a last line with no line ending may be incomplete, so it is not sent.
  const last = splitter.end();
  const isWhole = !isCutShort && !(isStopped && last.length > 0);
  if (isWhole) send(last);
  await Promise.all(unsettled);
  return isWhole;
}
