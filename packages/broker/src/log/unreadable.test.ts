import { expect, test } from 'vitest';
import { batchOf, valuesIn } from '../../../../test/support/batches.ts';
import { brokerSite, topicOn } from '../../../../test/support/embedded-broker.ts';
import { until } from '../../../../test/support/registry.ts';
import { range } from '../../../../test/support/staging.ts';
import { TestDisk } from '../../../../test/support/test-disk.ts';

const VALUES = range(4).map((n) => `${n}`.padEnd(200_000));
const BAD_POSITION = 300_000;

/** Makes one sector of the segment unreadable, until it is written again or the test says so. */
function breakSector(disk: TestDisk) {
  const sector = { isBad: true };
  disk.failsRead = (path, start, end) =>
    sector.isBad && path.endsWith('.log') && start <= BAD_POSITION && BAD_POSITION < end;
  disk.onChange = (kind, path) => {
    if (kind === 'write' && path.endsWith('.log')) sector.isBad = false;
  };
  return sector;
}

async function scene(context, replicas: number) {
  const site = await brokerSite(context);
  const disks = range(replicas).map(() => new TestDisk());
  const started = [];
  for (const [replicaId, disk] of disks.entries()) {
    const settings = { system: { replicaId }, zookeeper: { 'zk.zkSessionTimeoutMs': 20_000 } };
    started.push(await site.start(settings, { disk }));
    await until(() => expect(started[replicaId].broker.readiness().ready).toBe(true));
  }
  const topic = await topicOn(await started[0].connect());
  for (const [sequence, value] of VALUES.entries()) await topic.produce(batchOf([value], { sequence }));
  const fetchSecond = async () => {
    const { reply, body } = await topic.fetch([1]);
    return reply.partitions[0][1].code ?? reply.partitions[0][5] ?? valuesIn(body).get(1);
  };
  return { ...site, disks, fetchSecond };
}

test('what the disk cannot read is repaired from a replica', async (context) => {
  const { disks, fetchSecond, logged } = await scene(context, 2);
  const sector = breakSector(disks[0]);
  await until(async () => expect((await fetchSecond()) === VALUES[1]).toBe(true));
  expect(sector.isBad).toBe(false);
  expect(logged).toContain('Repaired messages from another replica');
});

test.for([
  [1, 'STORAGE_FAILED'],
  [2, 'REPAIRING'],
] as const)(
  'what none of %i replicas can read is no gap, and is served once the errors pass',
  async ([replicas, code], context) => {
    const { disks, fetchSecond } = await scene(context, replicas);
    const sectors = disks.map(breakSector);
    // Each try gives the search for another copy a turn, and it needs only a few.
    for (const _ of range(30)) expect(await fetchSecond()).toBe(code);
    for (const sector of sectors) sector.isBad = false;
    expect((await fetchSecond()) === VALUES[1]).toBe(true);
  },
);
