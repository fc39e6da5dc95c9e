import { numberedPartitions } from '@metaq/common/protocol';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { dealPartitions, withAllNumbered, withReplacements } from './numbering-changes.ts';

const brokerId = fc.nat(4);
const step = fc.oneof(
  fc.record({ brokerId, grows: fc.integer({ min: 1, max: 3 }) }),
  fc.record({ brokerId }),
);

test('as brokers grow and leave, each partition has one number, which stays while the partition does', () => {
  fc.assert(
    fc.property(fc.array(step, { maxLength: 20 }), (steps) => {
      let node = withAllNumbered({ id: 1, brokers: { 9: { readable: 1, writable: 1 } } });
      for (const { brokerId, grows } of steps) {
        const before = numberedPartitions(node.numbering);
        const { [brokerId]: own, ...others } = node.brokers;
        const readable = (own?.readable ?? 0) + grows;
        if (grows)
          node = withAllNumbered({ ...node, brokers: { ...others, [brokerId]: { readable, writable: 1 } } });
        else node = withReplacements({ ...node, brokers: others }, new Set([brokerId]), new Map([[9, 0]]));
        const after = numberedPartitions(node.numbering);
        expect(new Set(after).size).toBe(after.length);
        for (const [number, partition] of before.entries()) {
          const hasLeft = !grows && partition.startsWith(`${brokerId}-`);
          expect(after[number]).toEqual(hasLeft ? expect.stringMatching(/^9-/) : partition);
        }
        if (grows) expect(after).toContain(`${brokerId}-${readable - 1}`);
      }
    }),
  );
});

test('partitions are dealt evenly, the rest go to the least loaded, and none to a full broker', () => {
  const loads = new Map([
    [0, 50],
    [1, 9999],
    [2, 3],
    [3, 10_000],
  ]);
  expect(dealPartitions({ id: 1, brokers: {} }, 1, loads)).toEqual([2]);
  expect(dealPartitions({ id: 1, brokers: {} }, 6, loads)).toEqual([0, 0, 1, 2, 2, 2]);
});
