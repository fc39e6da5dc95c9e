import { expect, test } from 'vitest';
import { stampedBatch } from '../../../../test/support/batches.ts';
import { Random } from '../../../../test/support/random.ts';
import { scanBackwards } from '../queries/log-scan.ts';
import { readPage } from './page.ts';

/** A log of batches, seals and gaps. Many of its batches share a timestamp, and its clock may go back. */
function randomLog(random, partition, isClockSteady) {
  const start = random.pick([0, 0, 700]);
  const log = { partition, start, end: start, extents: [], messages: [], gaps: [] };
  let timestamp = 1000;
  for (let count = random.int(0, 25); count > 0; count--) {
    const startOffset = log.end;
    const kind = random.pick(['data', 'data', 'data', 'data', 'seal', 'gap']);
    if (kind === 'data') {
      timestamp += random.pick([0, 0, 0, 1, 9, isClockSteady ? 0 : -5]);
      const contents = Array.from({ length: random.pick([1, 1, 3, 40]) }, () => ({
        key: random.pick(['rare', 'common', 'common', 'common', 'common']),
        value: 'x'.repeat(random.pick([0, 1, 1, 1, 1, 1, 1, 400, 3000])),
      }));
      const batch = stampedBatch(startOffset, contents);
      batch.stamp({ baseOffset: startOffset, epoch: 1, appendTimeMs: timestamp });
      for (const { key } of contents) log.messages.push({ partition, offset: log.end++, key, timestamp });
      log.extents.push({ startOffset, endOffset: log.end, batch });
    } else if (kind === 'seal') {
      log.extents.push({ startOffset, endOffset: ++log.end, batch: { kind, bytes: Buffer.alloc(60) } });
    } else {
      log.end += random.pick([1, 50, 2 ** 46]);
      const gap = { fromOffset: startOffset, toOffset: log.end, reason: 'damage' };
      log.gaps.push({ partition, ...gap });
      log.extents.push({ startOffset, endOffset: log.end, gap });
    }
  }
  return { ...log, read: readerOf(log.extents, () => random.int(1, 4)) };
}

/** Like a broker, it gives a gap by itself and from the offset that was asked for. */
function readerOf(extents, batchCount) {
  return async (offset) => {
    const at = extents.findIndex(({ endOffset }) => endOffset > offset);
    if (extents[at].gap) return [{ ...extents[at], startOffset: offset }];
    const some = extents.slice(at, at + batchCount());
    const gapAt = some.findIndex(({ gap }) => gap);
    return gapAt < 0 ? some : some.slice(0, gapAt);
  };
}

const locationsOf = (messages) => messages.map(({ partition, offset }) => `${partition}@${offset}`);
const byPlace = (a, b) =>
  a.partition.localeCompare(b.partition) || (a.offset ?? a.fromOffset) - (b.offset ?? b.fromOffset);

test.each(Array.from({ length: 150 }, (_, seed) => seed))(
  'pages in both directions hold every match and every gap once (seed %d)',
  async (seed) => {
    const random = new Random(seed);
    const [isClockSteady, isHurried] = [random.chance(0.8), random.chance(0.2)];
    const logs = Array.from({ length: random.int(1, 4) }, (_, at) =>
      randomLog(random, `0-${at}`, isClockSteady),
    );
    const key = random.pick([undefined, undefined, 'rare', 'common', 'absent']);
    const matches = (message) => key === undefined || message.key === key;
    const expected = logs.flatMap(({ messages }) => messages.filter(matches));

    for (const direction of ['newer', 'older']) {
      const isForwards = direction === 'newer';
      let sources = logs;
      const [messages, gaps] = [[], []];
      while (sources.some(({ start, end }) => start < end)) {
        const [limit, maxBytes] = [random.pick([1, 7, 25, 1000]), random.pick([2000, 1e9])];
        const request = { topic: 't', direction, limit, maxBytes, matches, onSearched() {} };
        const page = await readPage(sources, { ...request, isOutOfTime: () => isHurried });
        const bytes = page.messages.reduce((sum, { value }) => sum + value.length, 0);
        expect(page.messages.length).toBeLessThanOrEqual(bytes > maxBytes ? 1 : limit);
        messages[isForwards ? 'push' : 'unshift'](...page.messages);
        const rest = sources.map((source) => {
          const part = page.parts.get(source);
          gaps.push(...part.gaps.map((gap) => ({ partition: source.partition, ...gap })));
          return { ...source, [isForwards ? 'start' : 'end']: part.reached };
        });
        expect(rest, 'a page must get somewhere').not.toEqual(sources);
        sources = rest;
      }
      const inPartitions = messages.toSorted((a, b) => a.partition.localeCompare(b.partition));
      expect(locationsOf(inPartitions)).toEqual(locationsOf(expected));
      expect(gaps.sort(byPlace)).toEqual(logs.flatMap((log) => log.gaps));
      if (isClockSteady && !isHurried)
        expect(locationsOf(messages)).toEqual(
          locationsOf(expected.toSorted((a, b) => a.timestamp - b.timestamp)),
        );
    }
  },
);

test('paging backwards fetches little, across a gap of 2^46 and where small messages follow large ones', async () => {
  const batchOf = (startOffset, length) => ({
    startOffset,
    endOffset: startOffset + 1,
    batch: { bytes: { length } },
  });
  const extents = [
    ...Array.from({ length: 5000 }, (_, offset) => batchOf(offset, offset < 3000 ? 2 ** 20 : 50)),
    { startOffset: 5000, endOffset: 2 ** 46, gap: {} },
    batchOf(2 ** 46, 50),
  ];
  const reader = readerOf(extents, () => 1);
  let largeReads = 0;
  const read = (offset) => {
    if (offset < 3000) largeReads++;
    return reader(offset);
  };
  const offsets = [];
  for await (const window of scanBackwards(read, 0, 2 ** 46 + 1)) {
    expect(window.reduce((sum, { batch }) => sum + (batch?.bytes.length ?? 0), 0)).toBeLessThan(10 * 2 ** 20);
    offsets.push(...window.map(({ startOffset }) => startOffset));
    if (offsets.at(-1) <= 2980) break;
  }
  expect(offsets).toEqual(
    extents
      .map(({ startOffset }) => startOffset)
      .reverse()
      .slice(0, offsets.length),
  );
  expect(largeReads).toBeLessThan(200);
});
