import { paths } from '@metaq/common/zookeeper';
import { expect, test, vi } from 'vitest';
import { registryPair } from '../../../../test/support/registry.ts';
import { DeliveryAttemptCountWriter } from './attempts-writer.ts';

const noteOf = (index, data, hasNode = false) => ({
  path: paths.attempts('g', 't', `0-${index}`),
  data,
  hasNode,
});

test('writes that come together share transactions, and one that is refused fails alone', async (context) => {
  const { registry } = await registryPair(context);
  const writer = new DeliveryAttemptCountWriter(registry.session);
  const transact = vi.spyOn(registry.session, 'transact');
  await Promise.all(Array.from({ length: 300 }, (_, index) => writer.write(noteOf(index, 'first'))));
  expect(transact.mock.calls.map(([operations]) => operations.length)).toEqual([300]);

  const notes = [
    noteOf(0, 'known', true),
    noteOf(299, 'unexpected'),
    noteOf(300, 'gone', true),
    noteOf(301, 'new'),
  ];
  const outcomes = await Promise.allSettled(notes.map((note) => writer.write(note)));
  expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled', 'rejected', 'fulfilled']);
  const nodes = await Promise.all(notes.map(({ path }) => registry.read(path)));
  expect(nodes.map((node) => node?.data)).toEqual(['known', 'unexpected', undefined, 'new']);
});
