import { expect, test } from 'vitest';
import { ADVERTISED_APIS } from '../../packages/broker/src/protocols/kafka/request-dispatcher.ts';
import { fuzz } from './fuzzer.js';
import { KINDS } from './samples.ts';

const plan = () => ({ firstSeed: 1, minutes: 0, zookeeper: process.env.METAQ_LOCAL_ZOOKEEPER });

test.concurrent('a round of every target finds no fault, and gets past the checksums', async () => {
  const { counts, error } = await fuzz(plan());
  expect(error).toBeUndefined();
  for (const kind of KINDS)
    expect(Object.keys(counts.batches)).toEqual(
      expect.arrayContaining([`${kind} accepted`, `${kind} MALFORMED_BATCH`]),
    );
  for (const packer of ['none', 'gzip', 'snappy', 'xerial', 'lz4', 'zstd'])
    expect(Object.keys(counts['kafka-batches'])).toContain(`${packer} INVALID_RECORD`);
  for (const { name } of ADVERTISED_APIS)
    expect(Object.keys(counts['kafka-requests']).join()).toContain(`${name} answered`);
});

test.concurrent.for([
  [
    'a false acknowledgement',
    'batches',
    'batch-check.ts',
    '!batch.hasIntactContent',
    'false',
    'A damaged batch',
  ],
  ['a crash', 'requests', 'request-schemas.ts', 'REQUEST_SHAPES.get(type)?.(fields)', 'true', 'met a bug'],
  ['an untyped error', 'lines', 'message-json.ts', '!isPlainObject(fields)', 'false', 'TypeError'],
  [
    'a hang',
    'nodes',
    'codecs.ts',
    "throw badNode(path, what, data, 'it is not JSON')",
    'for (;;);',
    'A hang',
  ],
])('it finds %s that has been planted', async ([fault, target, file, sound, faulty, expected]) => {
  const transform = (source, path) => (path.endsWith(file) ? source.replace(sound, faulty) : undefined);
  const hangMs = fault === 'a hang' ? 500 : undefined;
  const { error } = await fuzz({ ...plan(), minutes: 1, only: [target], transform, hangMs });
  expect(String(error)).toContain(expected);
});
