import { LatencyRecorder } from '../load.ts';
import type { JobContext, Readings } from './context.ts';
import { DELAY_QUEUES, type DelayQueue } from './delay-queues.ts';

interface Delays {
  queue: keyof typeof DELAY_QUEUES;
  count: number;
}

/** With it, a message is about 100 bytes. */
const PADDING = 'x'.repeat(64);
const HOUR_MS = 3_600_000;
/** A prime, by which due times are scattered over the order of sending. */
const STRIDE = 15_485_863;

/** Adds messages as fast as they are acknowledged, and gives their rate. */
async function fill(
  queue: DelayQueue,
  { window, batch }: JobContext['tuning'],
  count: number,
  dueMsOf: (place: number) => number,
): Promise<number> {
  const startMs = performance.now();
  let sent = 0;
  const lane = async (): Promise<void> => {
    while (sent < count) {
      const messages = Array.from({ length: Math.min(batch, count - sent) }, () => {
        const number = sent++;
        return { number, dueMs: dueMsOf((number * STRIDE) % count), padding: PADDING };
      });
      await queue.add(messages);
    }
  };
  await Promise.all(Array.from({ length: Math.ceil(window / batch) }, lane));
  return (count * 1000) / (performance.now() - startMs);
}

/** Starts to handle messages. Its promise rejects if one comes early or twice, and resolves when all have come. */
async function receive(
  queue: DelayQueue,
  count: number,
  onLate: (ms: number) => void,
): Promise<{ all: Promise<void> }> {
  const seen = new Uint8Array(count);
  let left = count;
  let settle: (error?: Error) => void = () => {};
  const all = new Promise<void>((resolve, reject) => {
    settle = (error) => (error ? reject(error) : resolve());
  });
  await queue.work(({ number, dueMs }) => {
    const lateMs = Date.now() - dueMs;
    if (lateMs < 0 || seen[number]) settle(new Error(`Message ${number} came early or twice.`));
    seen[number] = 1;
    onLate(lateMs);
    if (--left === 0) settle();
  });
  return { all };
}

/** Leaves messages waiting for an hour or more, each with a due time of its own. Gives `scheduled`. */
export async function scheduleDelayed(
  { address, topic, tuning }: JobContext,
  job: Delays,
): Promise<Readings> {
  const queue = await DELAY_QUEUES[job.queue](address, topic);
  const startMs = Date.now() + HOUR_MS;
  return { scheduled: await fill(queue, tuning, job.count, (place) => startMs + 10 * place) };
}

/** Messages that fall due within a moment of being sent, from the first send to the last handler. Gives `delivered`. */
export async function deliverDelayed({ address, topic, tuning }: JobContext, job: Delays): Promise<Readings> {
  const queue = await DELAY_QUEUES[job.queue](address, topic);
  const { all } = await receive(queue, job.count, () => {});
  const startMs = performance.now();
  await Promise.all([all, fill(queue, tuning, job.count, (place) => Date.now() + 1 + (place % 20))]);
  return { delivered: (job.count * 1000) / (performance.now() - startMs) };
}

/** From the due time to the handler, for messages that are all scheduled before the first is due. Gives `p99Ms`. */
export async function delayedLateness(
  { address, topic, tuning }: JobContext,
  { count, perSecond, leadMs, ...job }: Delays & { perSecond: number; leadMs: number },
): Promise<Readings> {
  const queue = await DELAY_QUEUES[job.queue](address, topic);
  const recorder = new LatencyRecorder();
  const { all } = await receive(queue, count, (lateMs) => recorder.record(lateMs));
  const firstMs = Date.now() + leadMs;
  await fill(queue, tuning, count, (place) => firstMs + Math.floor((place * 1000) / perSecond));
  if (Date.now() > firstMs) throw new Error(`Scheduling took longer than the ${leadMs} ms allowed for it.`);
  await all;
  const { p50Ms, p99Ms } = recorder.summary();
  return { p50Ms, p99Ms };
}
