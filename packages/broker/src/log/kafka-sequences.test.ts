import { deferred } from '@metaq/common/async';
import { packPlain, unpackPlain } from '@metaq/common/protocol';
import { wrapKafkaBatch } from '@metaq/common/records';
import { expect, test } from 'vitest';
import { kafkaBatch } from '../../../../test/support/kafka-data.ts';
import { Random } from '../../../../test/support/random.ts';
import { openRig } from '../../../../test/support/store-rig.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';
import { kafkaSequenceOf, StaleProducerEpochError } from './kafka-sequences.ts';
import { ProducerStateTable } from './producer-state-table.ts';

const WRAP = 2 ** 31;

function batchOf({ id, epoch, first, count, offset }) {
  const sequence = kafkaSequenceOf(epoch, first);
  const fields = {
    producerId: id,
    sequence,
    lowestAwaited: sequence,
    recordCount: count,
    baseOffset: offset,
  };
  return { ...fields, kind: 'data', isFromKafka: true, extensions: {}, appendTimeMs: Date.now() };
}

function verdictOf(table, batch) {
  try {
    return table.originalOf(batch) ?? table.checkSequence(batch) ?? 'new';
  } catch (error) {
    return error instanceof StaleProducerEpochError ? 'stale' : error.code;
  }
}

/** Kafka's rules, applied to the whole log. */
function expectedVerdict(log, { id, epoch, first, count }) {
  const own = log.filter((stored) => stored.id === id);
  const last = own.at(-1);
  if (id === 0 || !last) return 'new';
  if (epoch < last.epoch) return 'stale';
  const original = own
    .slice(-5)
    .find((each) => each.epoch === epoch && each.first === first && each.count === count);
  const expected = epoch > last.epoch ? 0 : (last.first + last.count) % WRAP;
  return original?.offset ?? (first === expected ? 'new' : 'OUT_OF_SEQUENCE');
}

test.for(Array.from({ length: 30 }, (_, seed) => seed))(
  "the table follows Kafka's rules through checkpoints, truncations, repairs and copies (seed %i)",
  (seed) => {
    const random = new Random(seed);
    const log = [];
    const seen = new Set();
    let table = new ProducerStateTable([]);
    let committed = 0;
    const endOffset = () => (log.at(-1)?.offset ?? 0) + (log.at(-1)?.count ?? 0);

    for (let step = 0; step < 500; step++) {
      const id = random.int(0, 3);
      const own = log.filter((stored) => stored.id === id);
      const last = own.at(-1) ?? { epoch: 0, first: WRAP - random.int(1, 30), count: 0 };
      const next = {
        id,
        epoch: last.epoch,
        first: (last.first + last.count) % WRAP,
        count: random.int(1, 3),
      };
      const sent = random.chance(0.6)
        ? next
        : random.pick([
            { ...(random.pick(own.slice(-7)) ?? next) },
            { ...(random.pick(own.slice(-3)) ?? next), count: 2 },
            { ...next, first: (next.first + random.int(1, 3)) % WRAP },
            { ...next, epoch: Math.max(0, last.epoch - 1) },
            { ...next, epoch: last.epoch + 1, first: random.int(0, 2) },
          ]);
      const verdict = verdictOf(table, batchOf(sent));
      expect(verdict, `step ${step}`).toBe(expectedVerdict(log, sent));
      seen.add(typeof verdict === 'number' ? 'duplicate' : verdict);
      if (verdict === 'new') {
        log.push({ ...sent, offset: endOffset() });
        table.record(batchOf(log.at(-1)));
      }
      committed = Math.max(committed, log.length - 5);

      if (random.chance(0.05))
        table = new ProducerStateTable(unpackPlain(packPlain(table.snapshot(Date.now()))));
      if (random.chance(0.03)) {
        log.length = random.int(committed, log.length);
        table.truncate(endOffset());
      }
      if (random.chance(0.03)) {
        // A recovery finds a hole, and a repair puts its batches back after the later ones.
        const from = Math.max(0, log.length - random.int(1, 12));
        const hole = log.slice(from, from + random.int(1, 4));
        table = new ProducerStateTable([]);
        for (const stored of [...log.filter((each) => !hole.includes(each)), ...hole])
          table.record(batchOf(stored));
      }
      if (random.chance(0.03)) {
        // A new replica gets a gap for what has expired, and the batches after it.
        const kept = log.slice(-random.int(1, 8));
        const expired = table.within(0, kept[0]?.offset ?? 0);
        table = new ProducerStateTable([]);
        table.adopt(expired);
        for (const stored of kept) table.record(batchOf(stored));
      }
    }
    expect([...seen].sort()).toEqual(['OUT_OF_SEQUENCE', 'duplicate', 'new', 'stale']);
  },
);

test('a native producer and a Kafka producer with the same id do not meet', () => {
  const table = new ProducerStateTable([]);
  const kafka = batchOf({ id: 7, epoch: 0, first: 0, count: 1, offset: 0 });
  const native = { ...kafka, isFromKafka: false, baseOffset: 1 };
  table.record(kafka);
  expect(verdictOf(table, native)).toBe('new');
  table.record(native);
  expect([verdictOf(table, kafka), verdictOf(table, native)]).toEqual([0, 1]);
});

test.for([1, 2, 3, 4, 5, 6, 7, 8])(
  'retries after a power cut are stored once, and leave no gap (seed %i)',
  async (seed) => {
    const random = new Random(seed);
    let disk = new TestDisk(random);
    const options = { tuning: { directBytes: random.pick([1, 1 << 17]) } };
    const values = Array.from({ length: 20 }, (_, n) => `${n}`.padEnd(2000));
    const send = (rig, sequence) => {
      const bytes = kafkaBatch([values[sequence]], { id: 1, sequence });
      return rig.append(0, wrapKafkaBatch(bytes, { producerId: 2, sequence, lowestAwaited: sequence }));
    };
    let rig = await openRig(disk, options);
    for (let first = 0; first < values.length; first += 5) {
      const sequences = [0, 1, 2, 3, 4].map((n) => first + n);
      const syncing = deferred();
      disk.onChange = (kind) => kind === 'sync' && (syncing.resolve() ?? new Promise(() => {}));
      for (const sequence of sequences) void send(rig, sequence);
      await syncing.promise;
      disk = disk.cutPower();
      rig = await openRig(disk, options);
      expect(await Promise.all(sequences.map((sequence) => send(rig, sequence)))).toEqual(sequences);
    }
    const { values: stored, gaps } = await rig.read();
    expect([[...stored.values()].map(String), gaps]).toEqual([values, []]);
  },
);
