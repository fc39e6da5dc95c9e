import { createProducer } from '@metaq/producer';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { bookmarkOf, eventIdOf } from '../../packages/server/src/api/follow/event-id.ts';
import { type HttpBroker, httpBroker, refusalOf } from '../support/http.ts';
import { until } from '../support/registry.ts';

/** A broker takes 10,000 in all, so a run with PARTITIONS=9488 has the most that one can hold. */
const PARTITIONS = Number(process.env.PARTITIONS ?? 600);

let site: HttpBroker;
let producer: Awaited<ReturnType<typeof createProducer>>;
beforeAll(async () => {
  site = await httpBroker({
    topics: { exact: { numPartitions: 512 }, large: { numPartitions: PARTITIONS } },
  });
  producer = await createProducer(site.options);
});
afterAll(() => producer.close().then(() => site.close()));

/** The broker may not have noticed yet that the last follower has gone. */
const follow = (topic, id = '') =>
  until(() => site.follow(`/v1/topics/${topic}/events`, { headers: { 'last-event-id': id } }));
const named = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix} ${index}`);
/** One for each partition from the first on. */
const send = (topic, values) =>
  producer.sendBatch(
    topic,
    values.map((value, index) => ({ value, partition: `0-${index}` })),
  );

/** Reads until it has seen all of `wanted`. */
async function readAll(stream, wanted) {
  const events = [];
  for (const missing = new Set(wanted); missing.size > 0; ) {
    const event = await stream.next();
    expect(event.data.error).toBeUndefined();
    if (event.event === 'message') events.push(event);
    missing.delete(event.data.value);
  }
  return { events, values: events.map(({ data }) => data.value), id: events.at(-1).id };
}

test('512 partitions resume exactly, from a short id and from the long one of version 0.1.0', async () => {
  const stream = await follow('exact');
  const values = named('value', 512);
  await send('exact', values);
  const [, ...seen] = await stream.take(201);
  stream.close();
  const { id } = seen.at(-1);
  expect(id.length).toBeLessThan(1000);

  const read = new Set(seen.map(({ data }) => data.partition));
  const former =
    id.replace(/~.*/, '') + values.map((_, index) => `0-${index}:${+read.has(`0-${index}`)},`).join('');
  for (const from of [id, former]) {
    const resumed = await follow('exact', from);
    const [, ...rest] = await resumed.take(313);
    resumed.close();
    expect([...seen, ...rest].map(({ data }) => data.value).sort()).toEqual(values.toSorted());
  }
});

test('a larger topic has short ids, loses nothing, and repeats nothing once few partitions are busy', async () => {
  await send('large', named('before', 10));
  const stream = await follow('large');
  const start = await stream.next();
  const burst = named('burst', PARTITIONS);
  await send('large', burst);
  const { events, values } = await readAll(stream, burst);
  expect(Math.max(...events.map(({ id }) => id.length))).toBeLessThan(1500);

  // The anchor passes the burst in the background, and the list of partitions then has room to spare.
  let round = 0;
  const id = await until(async () => {
    const values = named(`trickle ${round++}`, 1);
    await send('large', values);
    const { id } = await readAll(stream, values);
    expect(bookmarkOf(id).offsets.size).toBeLessThan(64);
    return id;
  });
  stream.close();

  for (const [id, rest] of [
    [start.id, values],
    [events[500].id, values.slice(501)],
  ]) {
    const resumed = await follow('large', id);
    expect((await readAll(resumed, rest)).values).not.toContainEqual(expect.stringContaining('before'));
    resumed.close();
  }

  const after = named('after', PARTITIONS);
  await send('large', after);
  const resumed = await follow('large', id);
  expect((await readAll(resumed, after)).values.sort()).toEqual(after.toSorted());
  resumed.close();

  // As if one message with an earlier time had been committed after the anchor was made. Any partition may have it.
  const bookmark = bookmarkOf(id);
  bookmark.anchors.get(0).sum--;
  const careful = await follow('large', eventIdOf(bookmark));
  const unlisted = burst.filter((_, index) => !bookmark.offsets.has(`0-${index}`));
  await readAll(careful, [...unlisted, ...after]);
  careful.close();
});

test('a follower that would pass what one fetch can name is refused, and the others go on', async () => {
  const streams = [];
  while (streams.length < Math.floor(10_000 / 512)) streams.push(await follow('exact'));
  expect(refusalOf(await site.call('GET', '/v1/topics/exact/events'))).toBe('503 TOO_MANY_CONNECTIONS');
  await send('exact', ['last']);
  for (const stream of streams) expect((await readAll(stream, ['last'])).values).toEqual(['last']);
  for (const stream of streams) stream.close();
});
