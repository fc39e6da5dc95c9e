import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Consumer, Handler, SubscribeOptions } from 'metaq';
import { until } from '../lab/until.ts';
import { type JobContext, type Readings, WARM_UP_SHARE } from './context.ts';

const VALUE = Buffer.alloc(100);
const KEYS = 10_000;

/** Stores keyed messages in a new topic, so that their offsets start at 0. */
async function store({ address: zookeeper }: JobContext, count: number): Promise<string> {
  const topic = `bench-${randomUUID()}`;
  const { createProducer } = await import('metaq');
  const producer = await createProducer({ zookeeper });
  for (let sent = 0; sent < count; sent += 10_000) {
    const length = Math.min(10_000, count - sent);
    await producer.sendBatch(
      topic,
      Array.from({ length }, (_, index) => ({ value: VALUE, key: `key-${(sent + index) % KEYS}` })),
    );
  }
  await producer.close();
  return topic;
}

async function newMember({ address: zookeeper }: JobContext): Promise<Consumer> {
  const { createConsumer } = await import('metaq');
  const logger = { debug() {}, info() {}, warn() {}, error: console.error };
  return createConsumer({ zookeeper, group: `bench-${randomUUID()}`, logger });
}

/** Messages settled a second after the warm-up: each is finished or a dead letter, and none is so twice. */
async function settleRate(
  context: JobContext,
  count: number,
  work: Handler,
  options: SubscribeOptions,
): Promise<number> {
  const topic = await store(context, count);
  const consumer = await newMember(context);
  const warmUp = Math.ceil(count * WARM_UP_SHARE);
  const times = new Uint8Array(count);
  let settled = 0;
  let startMs = 0;
  let endMs = 0;
  const settle = ({ offset }: { offset: number }): void => {
    times[offset] = (times[offset] as number) + 1;
    if (++settled === warmUp) startMs = performance.now();
    if (settled === count) endMs = performance.now();
  };
  consumer.on('deadLetter', settle);
  consumer.on('lost', () => console.error('The consumer lost its partition, so messages will come twice.'));
  const handler: Handler = async (message, handlerContext) => {
    await work(message, handlerContext);
    settle(message);
  };
  await consumer.subscribe(topic, handler, options);
  await until('every message to be settled', () => settled >= count);
  await consumer.close();
  const wrong = times.findIndex((each) => each !== 1);
  if (wrong >= 0) throw new Error(`The message at offset ${wrong} was settled ${times[wrong]} times.`);
  return ((count - warmUp) * 1000) / (endMs - startMs);
}

/** One partition of keyed messages, with a handler that waits. Gives `consumed`. */
export async function concurrent(
  context: JobContext,
  { count, handlerMs, concurrency }: { count: number; handlerMs: number; concurrency: number },
): Promise<Readings> {
  return { consumed: await settleRate(context, count, () => sleep(handlerMs), { concurrency }) };
}

/** One partition, where every hundredth message fails so many times, with no backoff. Gives `consumed`. */
export async function failing(
  context: JobContext,
  {
    count,
    failures,
    attempts,
    concurrency,
  }: { count: number; failures: number; attempts: number; concurrency: number },
): Promise<Readings> {
  const work: Handler = ({ offset }, { attempt }) => {
    if (offset % 100 === 50 && attempt <= failures) throw new Error('A planned failure.');
  };
  return {
    consumed: await settleRate(context, count, work, { concurrency, retry: { attempts, backoffMs: 0 } }),
  };
}

/** Times `seek` to random moments of a stored backlog, until the message from then arrives. Gives `slowestMs`. */
export async function seekByTime(
  context: JobContext,
  { fromMs, toMs, seeks }: { fromMs: number; toMs: number; seeks: number },
): Promise<Readings> {
  const { topic } = context;
  const { createProducer } = await import('metaq');
  const consumer = await newMember(context);
  const messages = consumer.messages(topic);
  const next = async (): Promise<{ partition: string; timestamp: number }> => (await messages.next()).value;
  const { partition } = await next();
  consumer.pause();
  consumer.resume(topic, partition);
  const producer = await createProducer({ zookeeper: context.address });
  await producer.send(topic, 'so that every seek finds a message', { partition });
  await producer.close();
  let slowestMs = 0;
  for (let done = 0; done < seeks; done++) {
    const time = new Date(fromMs + Math.random() * (toMs - fromMs));
    const startMs = performance.now();
    await consumer.seek(topic, partition, time);
    const { timestamp } = await next();
    slowestMs = Math.max(slowestMs, performance.now() - startMs);
    if (timestamp < time.getTime()) throw new Error('A seek went to a message from before its time.');
  }
  await messages.return?.();
  await consumer.close();
  return { slowestMs };
}
