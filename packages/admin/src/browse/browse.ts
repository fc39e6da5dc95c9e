import { performance, wallClockMs } from '@metaq/common/async';
import {
  A_FUNCTION,
  A_SIGNAL,
  A_STRING,
  A_STRING_OR_EMPTY,
  type Cluster,
  readOptions,
  toText,
  wholeNumber,
} from '@metaq/common/client';
import {
  type Gap,
  isPlainObject,
  isText,
  MetaqError,
  MIB,
  type Partition,
  quote,
} from '@metaq/common/protocol';
import type { Message } from '@metaq/consumer';
import type { PlainMessage } from '@metaq/consumer/message-json';
import { logReader, type ReadLog } from '../queries/log-scan.ts';
import { describeLogs, type LogState } from '../queries/log-states.ts';
import { type PartitionPlace, placesOf, readTopic } from '../queries/nodes.ts';
import { A_POINT, chosen, offsetsAt, offsetWithin, type Point } from '../queries/offsets.ts';
import {
  type BrowseCursor,
  type Direction,
  decodeCursor,
  encodeCursor,
  offsetIn,
  offsetsOf,
} from './cursor.ts';
import { type PagePart, type PageSource, readPage } from './page.ts';

export interface BrowseOptions {
  /** All by default. */
  partition?: Partition | undefined;
  /** Where to begin in each partition: `'earliest'` by default. `'latest'` gives the last messages. */
  from?: Point | undefined;
  /** The `older` or `newer` of a page, which takes the place of `from`. Keep the other options as they were. */
  cursor?: string | undefined;
  /** Only messages with this key. Keys have no index, so every message is read until the page is full. */
  key?: string | undefined;
  /** Only messages with this id. */
  id?: string | undefined;
  /** Only messages that have all these headers, with these values. */
  headers?: Record<string, string> | undefined;
  /** Only messages for which this returns true. */
  filter?: ((message: Message) => boolean) | undefined;
  /** 20 by default, and 1,000 at most. */
  limit?: number | undefined;
  /** Ends the page after searching for about this long, with what has been found. Its cursors go on from there. */
  searchMs?: number | undefined;
  /** Stops the search, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Hears how many offsets have been searched, and of how many at most. */
  onProgress?: ((searched: number, total: number) => void) | undefined;
}

export interface Browsed {
  /** The oldest first. Fewer than `limit` if they would take more than 32 MiB. */
  messages: PlainMessage[];
  /** Offsets that were passed over because their messages are lost. */
  gaps: (Gap & { partition: Partition })[];
  /** Partitions that could not be read to the end. A later page takes them up where they were left. */
  unavailable: { partition: Partition; problem: string }[];
  /** The cursor of the page before this one, or `null` if nothing that can be read now is older. */
  older: string | null;
  /** The cursor of the page after this one, or `null` if nothing that can be read now is newer. */
  newer: string | null;
}

/** Where a page begins: the cursor that it was given, or else one that stands for `from`. */
interface PageStart extends Omit<BrowseCursor, 'offsets'> {
  /** It lacks a partition that has no place yet and cannot be read now. */
  cuts: Map<PartitionPlace, number>;
}

const MAX_PAGE_BYTES = 32 * MIB;

export async function browse(cluster: Cluster, topic: string, given?: BrowseOptions): Promise<Browsed> {
  const options = readOptions('browse', given, {
    partition: A_STRING,
    from: A_POINT,
    cursor: A_STRING_OR_EMPTY,
    key: { expected: 'a string', accepts: isText, convert: toText, readsEmptyString: true },
    id: A_STRING,
    headers: {
      expected: 'an object of strings',
      accepts: (headers) => isPlainObject(headers) && Object.values(headers).every(isText),
    },
    filter: A_FUNCTION,
    limit: wholeNumber(1, 1000),
    searchMs: wholeNumber(0),
    signal: A_SIGNAL,
    onProgress: A_FUNCTION,
  });
  const { signal } = options;
  // The search itself ends only at its next fetch, and a silent broker can put that off.
  return new Promise((resolve, reject) => {
    if (signal?.aborted) throw signal.reason;
    const abort = (): void => reject(signal?.reason);
    signal?.addEventListener('abort', abort);
    search(cluster, topic, options)
      .then(resolve, reject)
      .finally(() => signal?.removeEventListener('abort', abort));
  });
}

async function search(cluster: Cluster, topic: string, options: BrowseOptions): Promise<Browsed> {
  const { partition, limit = 20, searchMs = Number.POSITIVE_INFINITY, signal, onProgress } = options;
  const deadlineMs = performance.now() + searchMs;
  const node = await readTopic(cluster.registry, topic);
  const places = chosen(placesOf(node), topic, partition);
  const unavailable: Browsed['unavailable'] = [];
  const logs = new Map<PartitionPlace, LogState>();
  for (const [place, state] of await describeLogs(cluster, places, { acceptsLowEnd: true })) {
    if (typeof state === 'string') unavailable.push({ partition: place.partition, problem: state });
    else logs.set(place, state);
  }

  const { cuts, ...start } =
    options.cursor === undefined
      ? await startAtPoint(cluster, logs, node.id, options)
      : await startAtCursor(cluster, logs, places, checked(options.cursor, topic, node.id, partition));
  const sources = new Map<PartitionPlace, PageSource>();
  for (const place of places) {
    const log = logs.get(place);
    if (!log) continue;
    const cut = Math.min(cuts.get(place) as number, log.endOffset);
    const [first, end] =
      start.direction === 'newer' ? [cut, log.endOffset] : [Math.min(log.startOffset, cut), cut];
    const read = stoppedBy(signal, logReader(cluster, place));
    sources.set(place, { partition: place.partition, read, start: first, end });
  }

  const total = [...sources.values()].reduce((sum, source) => sum + source.end - source.start, 0);
  let searched = 0;
  const { messages, parts } = await readPage([...sources.values()], {
    topic,
    direction: start.direction,
    limit,
    maxBytes: MAX_PAGE_BYTES,
    matches: matcherOf(options),
    isOutOfTime: () => performance.now() >= deadlineMs,
    onSearched(offsets) {
      searched += offsets;
      onProgress?.(searched, total);
    },
  });

  const partOf = (place: PartitionPlace): PagePart | undefined => parts.get(sources.get(place) as PageSource);
  const gaps: Browsed['gaps'] = [];
  for (const [{ partition }, part] of parts) {
    for (const gap of part.gaps) gaps.push({ ...gap, partition });
    if (part.problem !== undefined) unavailable.push({ partition, problem: part.problem });
  }
  const cursorTo = (direction: Direction): string | null => {
    const isOnwards = direction === start.direction;
    const edgeOf = (place: PartitionPlace): number | null =>
      (isOnwards ? partOf(place)?.reached : undefined) ?? cuts.get(place) ?? null;
    const hasMore = [...logs].some(([place, { startOffset, endOffset }]) => {
      if (isOnwards && partOf(place)?.problem !== undefined) return false;
      const edge = Math.max(edgeOf(place) as number, startOffset);
      return direction === 'newer' ? edge < endOffset : edge > startOffset;
    });
    return hasMore ? encodeCursor({ ...start, direction, offsets: offsetsOf(places, edgeOf) }) : null;
  };
  return { messages, gaps, unavailable, older: cursorTo('older'), newer: cursorTo('newer') };
}

async function startAtPoint(
  cluster: Cluster,
  logs: Map<PartitionPlace, LogState>,
  topicId: number,
  { from = 'earliest', partition }: BrowseOptions,
): Promise<PageStart> {
  const point = from === 'earliest' ? 0 : from === 'latest' ? new Date(wallClockMs()) : from;
  return {
    topicId,
    partition,
    direction: from === 'latest' ? 'older' : 'newer',
    origin: typeof point === 'number' ? point : { timeMs: Math.max(0, point.getTime()) },
    cuts: await offsetsAt(cluster, logs, from),
  };
}

async function startAtCursor(
  cluster: Cluster,
  logs: Map<PartitionPlace, LogState>,
  places: readonly PartitionPlace[],
  cursor: BrowseCursor,
): Promise<PageStart> {
  const { topicId, partition, direction, origin } = cursor;
  const unplaced = new Map([...logs].filter(([place]) => offsetIn(cursor, place) === null));
  const cuts =
    typeof origin === 'number'
      ? new Map(Array.from(unplaced, ([place, log]) => [place, offsetWithin(log, origin)]))
      : await offsetsAt(cluster, unplaced, new Date(origin.timeMs));
  for (const place of places) {
    const offset = offsetIn(cursor, place);
    if (offset !== null) cuts.set(place, offset);
  }
  return { topicId, partition, direction, origin, cuts };
}

function checked(
  text: string,
  topic: string,
  topicId: number,
  partition: Partition | undefined,
): BrowseCursor {
  const cursor = decodeCursor(text);
  if (cursor.topicId !== topicId) {
    throw new MetaqError(
      'INVALID_OPTION',
      `The cursor belongs to another topic, or to one that was deleted before ${quote(topic)} was created.`,
    );
  }
  if (cursor.partition === partition) return cursor;
  const scope = cursor.partition === undefined ? 'all partitions' : `partition ${quote(cursor.partition)}`;
  throw new MetaqError('INVALID_OPTION', `The cursor came from browsing ${scope}. Go on with the same.`);
}

function matcherOf({ key, id, headers = {}, filter }: BrowseOptions): (message: Message) => boolean {
  const wanted = Object.entries(headers);
  return (message) =>
    (key === undefined || message.key === key) &&
    (id === undefined || message.id === id) &&
    wanted.every(([name, value]) => message.headers[name] === value) &&
    (filter === undefined || filter(message));
}

function stoppedBy(signal: AbortSignal | undefined, read: ReadLog): ReadLog {
  return (offset, maxBytes) => {
    if (signal?.aborted) throw signal.reason;
    return read(offset, maxBytes);
  };
}
