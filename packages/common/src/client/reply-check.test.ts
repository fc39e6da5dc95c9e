import { expect, test } from 'vitest';
import { checkReply } from './reply-check.ts';

const check = (keys) => () => checkReply([1, null, { keys: { hash: 'h', ...keys } }], 'pinKeys');

test('a key layout in a reply is held to what the registry holds it to', () => {
  expect(check({ generations: [{ partitions: ['0-0'] }] })).not.toThrow();
  for (const keys of [
    { generations: [] },
    { generations: [{ partitions: [] }] },
    { generations: [{ partitions: ['0-0', '0-0'] }] },
    { generations: [{ partitions: ['0-0'] }], base: { generation: 1, runs: [['0-0', 5]] } },
  ])
    expect(check(keys)).toThrow('malformed');
});
