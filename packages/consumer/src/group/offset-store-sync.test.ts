import { deferred } from '@metaq/common/async';
import { expect, test } from 'vitest';
import { claimWithoutGroup } from '../partition/claim.ts';
import { ExternalOffsetStoreSync } from './offset-store-sync.ts';

test('a seek back to the stored offset is committed after a commit that is under way', async () => {
  const [called, answer] = [deferred(), deferred()];
  const stored = [];
  const store = {
    claim: async () => 0,
    async commit(_group, _topic, _partition, _epoch, offset) {
      called.resolve();
      await answer.promise;
      stored.push(offset);
    },
  };
  const sync = new ExternalOffsetStoreSync({
    store,
    group: 'g',
    logger: console,
    isStale: async () => false,
    onOpen() {},
  });
  const claim = claimWithoutGroup({ topic: 't', partition: '0-0' }, 0);
  sync.add([claim]);
  await sync.opened();
  claim.progress.finish(0, 5, claim.progress.generation);
  sync.commitSoon();
  await called.promise;

  claim.progress.seek(0);
  const seeking = sync.commit();
  answer.resolve();
  await seeking;
  expect(stored).toEqual([5, 0]);
});
