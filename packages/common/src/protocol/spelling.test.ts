import { expect, test } from 'vitest';
import { likelySpelling } from './spelling.ts';

const KNOWN = [
  'key',
  'tag',
  'headers',
  'timeoutMs',
  'maxMessageSize',
  'maxSegmentSize',
  'numPartitions',
  'hostName',
];

test.each([
  ['kye', 'key'],
  ['header', 'headers'],
  ['timeout', 'timeoutMs'],
  ['partitions', 'numPartitions'],
  ['host', 'hostName'],
  ['MAX_MESSAGE_SIZE', 'maxMessageSize'],
  ['maxSegmntSize', 'maxSegmentSize'],
  ['maxRequestSize', undefined],
  ['maxBytesPerSecond', undefined],
  ['idempotencyKey', undefined],
  ['ttl', undefined],
  ['m', undefined],
  ['', undefined],
])('%j suggests %j', (written, suggested) => {
  expect(likelySpelling(written, KNOWN)).toBe(suggested);
});
