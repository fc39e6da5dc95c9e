import { randomUUID } from 'node:crypto';
import { subscribe } from 'node:diagnostics_channel';
import { mkdtemp, rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { until } from '../lab/until.ts';
import type { JobContext, Readings } from './context.ts';

export type GroupFeature = 'plain' | 'tags' | 'broadcast' | 'balanced' | 'consistent-hash' | 'file store';

const SIZE = 100;
const RUN = 100;
const CHUNK = 100 * RUN;

/** Sends `chunks` of a hundred runs each, a run with a tag of its own, and leaves the batching to the producer. */
export async function sendTaggedRuns(
  { address: zookeeper, topic }: JobContext,
  { chunks }: { chunks: number },
): Promise<Readings> {
  const { createProducer } = await import('metaq');
  const producer = await createProducer({ zookeeper });
  const value = Buffer.alloc(SIZE);
  for (let chunk = 0; chunk < chunks; chunk++) {
    const send = (_: unknown, index: number): Promise<unknown> =>
      producer.send(topic, value, { tag: `tag-${Math.floor(index / RUN)}` });
    await Promise.all(Array.from({ length: CHUNK }, send));
  }
  await producer.close();
  return {};
}

/** Reads what `sendTaggedRuns` sent. `movedPercent` is all that its sockets received, against the values' bytes. */
export async function consumeWith(
  { address: zookeeper, topic }: JobContext,
  { chunks, feature }: { chunks: number; feature: GroupFeature },
): Promise<Readings> {
  const { createConsumer, fileOffsetStore } = await import('metaq');
  const sockets: Socket[] = [];
  subscribe('net.client.socket', (event) => sockets.push((event as { socket: Socket }).socket));
  const folder = await mkdtemp(join(tmpdir(), 'metaq-bench-'));
  const consumer = await createConsumer({
    zookeeper,
    group: `bench-${randomUUID()}`,
    ...(feature === 'broadcast' && { broadcast: true, consumerId: 'bench' }),
    ...((feature === 'balanced' || feature === 'consistent-hash') && { strategy: feature }),
    ...(feature === 'file store' && { offsetStore: fileOffsetStore(join(folder, 'offsets.json')) }),
  });
  const total = chunks * CHUNK;
  const tags = feature === 'tags' ? ['tag-99'] : undefined;
  const expected = tags ? chunks * RUN : total;
  let handled = 0;
  let startMs = 0;
  let endMs = 0;
  const count = (): void => {
    if (handled++ === 0) startMs = performance.now();
    if (handled === expected) endMs = performance.now();
  };
  await consumer.subscribe(topic, count, { tags });
  await until('every message', () => handled >= expected);
  const movedBytes = sockets.reduce((sum, { bytesRead }) => sum + bytesRead, 0);
  await consumer.close();
  await rm(folder, { recursive: true });
  if (handled !== expected || movedBytes < expected * SIZE)
    throw new Error(`${handled} of ${expected} messages came, in ${movedBytes} bytes.`);
  return { consumed: (total * 1000) / (endMs - startMs), movedPercent: (100 * movedBytes) / (total * SIZE) };
}
