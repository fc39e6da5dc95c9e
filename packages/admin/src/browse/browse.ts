import { performance, wallClockMs } from '@metaq/common/async';
import {
  A_FUNCTION,
  A_SIGNAL,
  A_STRING,
  A_STRING_OR_EMPTY,
  type ClusterClient,
  oneOf,
  readOptions,
  toText,
  wholeNumber,
} from '@metaq/common/client';
import {
  type Gap,
  isBytes,
  isPlainObject,
  isText,
  MetaqError,
  MIB,
  type Partition,
  quote,
} from '@metaq/common/protocol';
import { ENCODINGS, type Encoding } from '@metaq/common/records';
import type { Message } from '@metaq/consumer';
import type { PlainMessage } from '@metaq/consumer/message-json';
import { logReader } from '../queries/log-scan.ts';
import { describeLogs, type LogState } from '../queries/log-states.ts';
import { locationsOf, type PartitionLocation, readTopic } from '../queries/nodes.ts';
import { A_POINT, offsetsAt, offsetWithin, type Point, selectPartitions } from '../queries/offsets.ts';
import {
  type BrowseCursor,
  type Direction,
  decodeCursor,
  encodeCursor,
  offsetIn,
  offsetsOf,
} from './cursor.ts';
import { type PageCoverage, type PageSource, readPage } from './page.ts';

export interface BrowseOptions {
  /** Reads only this partition. The default is all partitions. */
  partition?: Partition | undefined;
  /** Where to begin in each partition: `'earliest'` by default. `'latest'` gives the last messages. */
  from?: Point | undefined;
  /** The `older` or `newer` cursor of a page. It replaces `from`, and the other options must stay the same. */
  cursor?: string | undefined;
  /** Keeps only messages with this key. Keys have no index, so every message is read until the page is full. */
  key?: string | Uint8Array | undefined;
  /** Keeps only messages with this id. */
  id?: string | undefined;
  /** Keeps only messages that have all these headers, with these values. Any value of a repeated header counts. */
  headers?: Record<string, string> | undefined;
  /** Keeps only messages for which this function returns true. */
  filter?: ((message: Message) => boolean) | undefined;
  /** With `'json'`, text and bytes that hold JSON are given as that value. */
  encoding?: Encoding | undefined;
  /** The most messages on a page: 20 by default, and 1,000 at most. */
  limit?: number | undefined;
  /** Ends the page with what was found after about this long. The page's cursors continue the search. */
  searchMs?: number | undefined;
  /** Stops the search, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Called with the number of offsets searched so far, and the most that the search can cover. */
  onProgress?: ((searched: number, total: number) => void) | undefined;
}

export interface Browsed {
  /** The messages, oldest first. There are fewer than `limit` if they would take more than 32 MiB. */
  messages: PlainMessage[];
  /** The ranges of offsets that were skipped because their messages are lost. */
  gaps: (Gap & { partition: Partition })[];
  /** The partitions that could not be read to the end. A later page resumes them where this one stopped. */
  unavailable: { partition: Partition; problem: string }[];
  /** The cursor of the page before this one, or `null` if nothing that can be read now is older. */
  older: string | null;
  /** The cursor of the page after this one, or `null` if nothing that can be read now is newer. */
  newer: string | null;
}

/** Where a page begins. It comes from the caller's cursor, or else from the `from` option. */
interface PageStart extends Omit<BrowseCursor, 'offsets'> {
  /** The starting offset in each partition. One that is unavailable, and that no earlier page has read, is missing. */
  cuts: Map<PartitionLocation, number>;
}

const MAX_PAGE_BYTES = 32 * MIB;

export async function browse(cluster: ClusterClient, topic: string, given?: BrowseOptions): Promise<Browsed> {
  const options = readOptions('browse', given, {
    partition: A_STRING,
    from: A_POINT,
    cursor: A_STRING_OR_EMPTY,
    key: {
      expected: 'a string or bytes',
      accepts: (key) => isText(key) || isBytes(key),
      convert: toText,
      readsEmptyString: true,
    },
    id: A_STRING,
    headers: {
      expected: 'an object of strings',
      accepts: (headers) => isPlainObject(headers) && Object.values(headers).every(isText),
    },
    filter: A_FUNCTION,
    encoding: oneOf(...ENCODINGS),
    limit: wholeNumber(1, 1000),
    searchMs: wholeNumber(0),
    signal: A_SIGNAL,
    onProgress: A_FUNCTION,
  });
  const { signal } = options;
  // An abort rejects at once, because the search notices it only at its next fetch, which a hung broker can delay.
  return new Promise((resolve, reject) => {
    if (signal?.aborted) throw signal.reason;
    const abort = (): void => reject(signal?.reason);
    signal?.addEventListener('abort', abort);
    search(cluster, topic, options)
      .then(resolve, reject)
      .finally(() => signal?.removeEventListener('abort', abort));
  });
}

async function search(cluster: ClusterClient, topic: string, options: BrowseOptions): Promise<Browsed> {
  const { partition, limit = 20, searchMs = Number.POSITIVE_INFINITY, signal, onProgress } = options;
  const deadlineMs = performance.now() + searchMs;
  const node = await readTopic(cluster.registry, topic);
  const locations = selectPartitions(locationsOf(node), topic, partition);
  const unavailable: Browsed['unavailable'] = [];
  const logs = new Map<PartitionLocation, LogState>();
  for (const [location, state] of await describeLogs(cluster, locations, { acceptsLowEnd: true })) {
    if (typeof state === 'string') unavailable.push({ partition: location.partition, problem: state });
    else logs.set(location, state);
  }

  const { cuts, ...start } =
    options.cursor === undefined
      ? await startAtPoint(cluster, logs, node.id, options)
      : await startAtCursor(cluster, logs, locations, readCursor(options.cursor, topic, node.id, partition));
  const sources = new Map<PartitionLocation, PageSource>();
  for (const location of locations) {
    const log = logs.get(location);
    if (!log) continue;
    const cut = Math.min(cuts.get(location) as number, log.endOffset);
    const [first, end] =
      start.direction === 'newer' ? [cut, log.endOffset] : [Math.min(log.startOffset, cut), cut];
    const read = logReader(cluster, location, signal);
    sources.set(location, { partition: location.partition, read, start: first, end });
  }

  const total = [...sources.values()].reduce((sum, source) => sum + source.end - source.start, 0);
  let searched = 0;
  const { messages, parts } = await readPage([...sources.values()], {
    topic,
    encoding: options.encoding,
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

  const partOf = (location: PartitionLocation): PageCoverage | undefined =>
    parts.get(sources.get(location) as PageSource);
  const gaps: Browsed['gaps'] = [];
  for (const [{ partition }, part] of parts) {
    for (const gap of part.gaps) gaps.push({ ...gap, partition });
    if (part.problem !== undefined) unavailable.push({ partition, problem: part.problem });
  }
  const cursorTo = (direction: Direction): string | null => {
    const isOnwards = direction === start.direction;
    const edgeOf = (location: PartitionLocation): number | null =>
      (isOnwards ? partOf(location)?.reached : undefined) ?? cuts.get(location) ?? null;
    const hasMore = [...logs].some(([location, { startOffset, endOffset }]) => {
      if (isOnwards && partOf(location)?.problem !== undefined) return false;
      const edge = Math.max(edgeOf(location) as number, startOffset);
      return direction === 'newer' ? edge < endOffset : edge > startOffset;
    });
    return hasMore ? encodeCursor({ ...start, direction, offsets: offsetsOf(locations, edgeOf) }) : null;
  };
  return { messages, gaps, unavailable, older: cursorTo('older'), newer: cursorTo('newer') };
}

async function startAtPoint(
  cluster: ClusterClient,
  logs: Map<PartitionLocation, LogState>,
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
  cluster: ClusterClient,
  logs: Map<PartitionLocation, LogState>,
  locations: readonly PartitionLocation[],
  cursor: BrowseCursor,
): Promise<PageStart> {
  const { topicId, partition, direction, origin } = cursor;
  const unresolved = new Map([...logs].filter(([location]) => offsetIn(cursor, location) === null));
  const cuts =
    typeof origin === 'number'
      ? new Map(Array.from(unresolved, ([location, log]) => [location, offsetWithin(log, origin)]))
      : await offsetsAt(cluster, unresolved, new Date(origin.timeMs));
  for (const location of locations) {
    const offset = offsetIn(cursor, location);
    if (offset !== null) cuts.set(location, offset);
  }
  return { topicId, partition, direction, origin, cuts };
}

function readCursor(text: string, topic: string, topicId: number, partition?: Partition): BrowseCursor {
  const cursor = decodeCursor(text);
  if (cursor.topicId === topicId && cursor.partition === partition) return cursor;
  const scope = cursor.partition === undefined ? 'all partitions' : `partition ${quote(cursor.partition)}`;
  const problem =
    cursor.topicId === topicId
      ? `The cursor came from browsing ${scope}. Use it with the same partition option.`
      : `The cursor belongs to another topic, or to one that was deleted before ${quote(topic)} was created.`;
  throw new MetaqError('INVALID_OPTION', problem);
}

function matcherOf({ key, id, headers = {}, filter }: BrowseOptions): (message: Message) => boolean {
  const wanted = Object.entries(headers);
  const keyBytes = key === undefined ? undefined : Buffer.from(key);
  const hasHeader = ({ headerList }: Message, name: string, value: string): boolean =>
    headerList.some((header) => header[0] === name && (header[1]?.toString() ?? '') === value);
  return (message) =>
    (keyBytes === undefined || message.keyBytes?.equals(keyBytes) === true) &&
    (id === undefined || message.id === id) &&
    wanted.every(([name, value]) => hasHeader(message, name, value)) &&
    (filter === undefined || filter(message));
}
