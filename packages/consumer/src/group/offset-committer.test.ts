import { paths } from '@metaq/common/zookeeper';
import { describe, expect, test } from 'vitest';
import { registryPair, until } from '../../../../test/support/registry.ts';
import { OffsetSet } from '../partition/offset-set.ts';
import { MAX_NODE_VERSION, OffsetCommitter } from './offset-committer.ts';

const OFFSET = paths.offset('g', 't', '0-0');
const OWNER = paths.owner('g', 't', '0-0');

const finishUpTo = ({ progress }, offset) => progress.finish(0, offset, progress.generation);

function memberOn(registry, consumerId) {
  const claims = [];
  const lost = [];
  const committer = new OffsetCommitter(
    registry.session,
    { group: 'g', consumerId },
    { onClaimed: (some) => claims.push(...some), onLost: (some) => lost.push(...some) },
  );
  const claim = async (partitions = ['0-0']) => {
    const unowned = partitions.map(async (partition) => {
      const node = await registry.read(paths.offset('g', 't', partition));
      return {
        partition,
        committed: new OffsetSet(Number(node?.data ?? 0)),
        version: node?.version,
        epoch: Number(node?.modifiedZxid ?? 0),
      };
    });
    return committer.claim('t', await Promise.all(unowned));
  };
  return { committer, claims, lost, claim };
}

/** `a` is behind a fault proxy. Both have one id, so that only their sessions tell them apart. */
async function twoMembers(context) {
  const { registry, other, proxy } = await registryPair(context);
  await Promise.all([other.ensure(paths.owners('g', 't')), other.ensure(paths.offsets('g', 't'))]);
  const stored = async (path = OFFSET) => (await other.read(path))?.data;
  /** Runs `write` and loses its reply. `meanwhile` runs after it has landed, before the writer can find out. */
  const withLostReply = async (write, meanwhile = () => {}) => {
    const before = (await other.read(OFFSET))?.version;
    proxy.drop('replies');
    const writing = write();
    await until(async () => expect((await other.read(OFFSET))?.version).not.toBe(before));
    await meanwhile();
    proxy.heal();
    return writing;
  };
  return { a: memberOn(registry, 'same'), b: memberOn(other, 'same'), other, proxy, stored, withLostReply };
}

describe.concurrent('the fence', () => {
  test('an offset node is replaced before its version can wrap', async (context) => {
    const { a, other, stored } = await twoMembers(context);
    await other.create(OFFSET, '5');
    const { createdZxid } = await other.read(OFFSET);
    // A billion writes would take days, so the first node passes for one that has had them.
    const { session } = a.committer;
    const transact = session.transact.bind(session);
    const head = MAX_NODE_VERSION - 2;
    session.transact = (operations) =>
      transact(
        operations.map((each) => (each.version >= head ? { ...each, version: each.version - head } : each)),
      );
    const claim = (version) =>
      a.committer.claim('t', [{ partition: '0-0', committed: new OffsetSet(5), version, epoch: 0 }]);

    await claim(head);
    finishUpTo(a.claims[0], 6);
    await a.committer.commit();
    expect(a.lost).toEqual([a.claims[0]]);
    await a.committer.release(a.lost);
    expect(await claim(head + 3)).toBe(true);
    expect((await other.read(OFFSET)).createdZxid).toBeGreaterThan(createdZxid);
    finishUpTo(a.claims[1], 7);
    await a.committer.commit();
    expect([await stored(), a.lost.length]).toEqual(['7', 1]);
  });

  test('a seek back to the stored offset is committed after a write that is under way', async (context) => {
    const { a, stored } = await twoMembers(context);
    await a.claim();
    const [{ node, progress }] = a.claims;
    finishUpTo(a.claims[0], 5);
    const unlock = await node.lock();
    const commit = progress.commit();
    const operations = await node.operationsFor(commit);
    progress.seek(0);
    const seeking = a.committer.commit();
    await a.committer.session.transact(operations);
    node.onWritten(commit);
    unlock();
    await seeking;
    expect(await stored()).toBe('0');
  });

  test('of two members that claim at once, one wins', async (context) => {
    const { a, b } = await twoMembers(context);
    expect((await Promise.all([a.claim(), b.claim()])).sort()).toEqual([false, true]);
    expect([...a.claims, ...b.claims]).toHaveLength(1);
  });

  test('a release commits, and the next claim goes on from there with a higher epoch', async (context) => {
    const { a, b } = await twoMembers(context);
    await a.claim();
    finishUpTo(a.claims[0], 5);
    expect(await b.claim()).toBe(false);
    await a.committer.release(a.claims);
    expect(await b.claim()).toBe(true);
    expect(b.claims[0].progress.finishedOffset).toBe(5);
    expect(b.claims[0].epoch).toBeGreaterThan(a.claims[0].epoch);
  });

  test('a claim on an offset that has moved since it was read fails', async (context) => {
    const { a, other, stored } = await twoMembers(context);
    await other.create(OFFSET, '1');
    await other.write(OFFSET, '9');
    expect(
      await a.committer.claim('t', [{ partition: '0-0', committed: new OffsetSet(1), version: 0 }]),
    ).toBe(false);
    expect([await stored(), await stored(OWNER)]).toEqual(['9', undefined]);
  });

  test.for(['commit', 'release'])(
    'a former owner cannot %s, and keeps its other partitions',
    async (write, context) => {
      const { a, b, other, stored } = await twoMembers(context);
      await a.claim(['0-0', '0-1']);
      await other.remove(OWNER);
      await b.claim();
      for (const claim of a.claims) finishUpTo(claim, 5);
      await a.committer[write](a.claims);
      expect(a.lost).toEqual([a.claims[0]]);
      expect([await stored(), await stored(paths.offset('g', 't', '0-1'))]).toEqual(['0', '5']);
      expect((await other.read(OWNER)).owner).toBe(other.session.id);
    },
  );

  test('an offset that an operator sets under an owner stands', async (context) => {
    const { a, other, stored } = await twoMembers(context);
    await a.claim();
    await other.write(OFFSET, '2');
    finishUpTo(a.claims[0], 5);
    await a.committer.commit();
    expect(a.lost).toEqual(a.claims);
    await a.committer.release(a.claims);
    expect([await stored(), await stored(OWNER)]).toEqual(['2', undefined]);
  });

  test('commits and a release that overlap all go through, for more partitions than one transaction holds', async (context) => {
    const { a, other, stored } = await twoMembers(context);
    expect(await a.claim(Array.from({ length: 450 }, (_, index) => `0-${index}`))).toBe(true);
    const writes = [1, 2, 3].map((offset) => {
      for (const claim of a.claims) finishUpTo(claim, offset);
      return a.committer.commit();
    });
    await Promise.all([...writes, a.committer.release(a.claims.toReversed())]);
    expect([a.lost, await other.children(paths.owners('g', 't'))]).toEqual([[], []]);
    expect([await stored(), await stored(paths.offset('g', 't', '0-449'))]).toEqual(['3', '3']);
  });
});

describe.concurrent('after a lost reply', () => {
  test('a claim that landed is held, and can commit', async (context) => {
    const { a, stored, withLostReply } = await twoMembers(context);
    const claim = () =>
      a.committer.claim('t', [{ partition: '0-0', committed: new OffsetSet(0), version: undefined }]);
    expect(await withLostReply(claim)).toBe(true);
    finishUpTo(a.claims[0], 5);
    await a.committer.commit();
    expect([await stored(), a.lost]).toEqual(['5', []]);
  });

  test('the owner adopts the version that its commit made', async (context) => {
    const { a, stored, withLostReply } = await twoMembers(context);
    await a.claim();
    finishUpTo(a.claims[0], 5);
    await withLostReply(() => a.committer.commit());
    finishUpTo(a.claims[0], 6);
    await a.committer.commit();
    expect([await stored(), a.lost]).toEqual(['6', []]);
  });

  test('a former owner does not adopt a version that looks like its own', async (context) => {
    const { a, b, other, proxy, stored } = await twoMembers(context);
    await a.claim();
    finishUpTo(a.claims[0], 5);
    proxy.drop('requests');
    const committing = a.committer.commit();
    await until(() => expect(proxy.dropped.requests).toBeGreaterThan(OFFSET.length));
    // The very version and data that the lost commit would have left.
    await other.remove(OWNER);
    await b.committer.claim('t', [{ partition: '0-0', committed: new OffsetSet(5), version: 0 }]);
    proxy.heal();
    await committing;
    finishUpTo(a.claims[0], 6);
    await a.committer.commit();
    expect([await stored(), a.lost]).toEqual(['5', a.claims]);
  });

  test('a release that landed does not take the partition from its next owner', async (context) => {
    const { a, b, other, withLostReply } = await twoMembers(context);
    await a.claim();
    await withLostReply(() => a.committer.release(a.claims), b.claim);
    expect([a.committer.claims, (await other.read(OWNER)).owner]).toEqual([[], other.session.id]);
  });
});

test('a commit of finished ranges whose reply was lost is recognised', async (context) => {
  const { a, stored, withLostReply } = await twoMembers(context);
  await a.claim();
  const { progress } = a.claims[0];
  progress.finish(2, 3, 0);
  await a.committer.commit();
  progress.finish(3, 5, 0);
  await withLostReply(() => a.committer.commit());
  progress.finish(7, 8, 0);
  await a.committer.commit();
  expect([await stored(), await stored(paths.finishedRanges('g', 't', '0-0')), a.lost]).toEqual([
    '0',
    '[2,3,2,1]',
    [],
  ]);
});

test('the most ranges, with the longest numbers, are committed for many partitions at once', async (context) => {
  const { a, stored } = await twoMembers(context);
  await a.claim(Array.from({ length: 12 }, (_, index) => `0-${index}`));
  for (const { progress } of a.claims)
    for (let range = 1; range <= 6000; range++) progress.finish(range * 2e11, range * 2e11 + 1e11, 0);
  await a.committer.release(a.claims);
  expect(JSON.parse(await stored(paths.finishedRanges('g', 't', '0-11')))).toHaveLength(2 * 5000);
  expect(a.lost).toEqual([]);
});
