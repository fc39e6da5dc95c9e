import { setTimeout as sleep } from 'node:timers/promises';
import { codecs, paths } from '@metaq/common/zookeeper';
import { createConsumer, NonRetriableError } from '@metaq/consumer';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { numbered } from '../support/admin.ts';
import { startCommand } from '../support/command.ts';
import { type Dashboard, startDashboard } from '../support/dashboard.ts';
import { openRegistry } from '../support/registry.ts';

let site: Dashboard;
beforeAll(async () => {
  site = await startDashboard({
    settings: { topics: { '*': { numPartitions: 1 }, 'pair*': { numPartitions: 2 } } },
  });
});
afterAll(() => site.close());

const never = () => new Promise(() => {});
const eventually = (check) => vi.waitFor(check, { timeout: 90_000, interval: 500 });

/** Waits until the group, which reads the topic of its name, has just this finding. */
function finds(group, finding) {
  return eventually(async () => {
    const { findings } = await site.admin.diagnoseGroup(group);
    expect(findings).toMatchObject([finding]);
    return findings[0];
  });
}

function keepSending({ onTestFinished }, topic, messages, periodMs) {
  const send = () => site.producer.sendBatch(topic, messages).catch(() => {});
  const timer = setInterval(send, periodMs);
  onTestFinished(() => clearInterval(timer));
  return send();
}

describe.concurrent('the cause of lag', () => {
  test('a hang under concurrency is named, and not a retry that has succeeded', async (context) => {
    await site.producer.sendBatch('hang', numbered(20));
    const handler = ({ offset }, { attempt }) => {
      if (offset === 9 && attempt === 1) throw new Error('once');
      return offset === 4 && never();
    };
    await site.member('hang', 'hang', handler, { concurrency: 10, slowHandlerMs: 1000 });
    await finds('hang', { cause: 'stuck', offset: 4, owner: 'hang-1' });

    const { stdout } = await startCommand([
      'groups',
      'describe',
      'hang',
      '--zookeeper',
      site.cluster.zookeeper,
    ]).ended;
    expect(stdout).toMatch(
      /^Stuck: A handler of hang-1 has had offset 4 of hang 0-0 for .*\n.*handlerTimeoutMs/m,
    );
    const { page, see } = await site.visit(context, 'groups?name=hang');
    await see('.finding', 'Stuck', 'offset 4 of hang 0-0');
    await page.getByRole('link', { name: 'Show the message' }).click();
    await see('details:first-of-type', '0-0 @ 4');
  });

  test('a replay after a seek is not retrying', async () => {
    await site.producer.sendBatch('replay', numbered(2000));
    let isReplaying = false;
    const consumer = await site.member('replay', 'replay', ({ offset }, { attempt }) => {
      if (offset === 1999 && attempt === 1) throw new Error('once');
      return isReplaying && sleep(50);
    });
    await eventually(async () => expect((await site.admin.describeGroup('replay')).lag).toBe(0));
    isReplaying = true;
    await consumer.seek('replay', '0-0', 0);
    await finds('replay', { cause: 'catching-up' });
  });

  test('slow batches are slow, with the time that a call takes', async (context) => {
    await site.producer.sendBatch('batches', numbered(500));
    await keepSending(context, 'batches', numbered(10), 500);
    const consumer = await createConsumer({ ...site.options, group: 'batches' });
    context.onTestFinished(() => consumer.close({ timeoutMs: 0 }));
    await consumer.subscribeBatches('batches', () => sleep(4000), { maxMessages: 10 });
    await finds('batches', { cause: 'slow', evidence: expect.stringContaining('A call takes about') });
  });

  test('a group that loses ground on bursts is slow between them', async (context) => {
    await site.member('bursts', 'bursts', () => sleep(100));
    await sleep(2500);
    await keepSending(context, 'bursts', numbered(400), 12_000);
    await finds('bursts', { cause: 'slow', evidence: expect.stringContaining('on average') });
  });

  test('a group whose messages all become dead letters is not keeping up', async (context) => {
    await site.member('refusing', 'refusing', () => Promise.reject(new NonRetriableError('no')));
    await site.producer.sendBatch('refusing', numbered(10));
    await finds('refusing', {
      cause: 'dead-lettering',
      evidence: expect.stringContaining('10 of the last 10'),
    });
    await (await site.visit(context, 'groups')).see('tr', 'refusing', 'Making dead letters');
  });

  test('a slow member is named', async (context) => {
    const tortoise = await site.member('pair', 'pair', () => sleep(1000), undefined, {
      consumerId: 'tortoise',
    });
    await site.member('pair', 'pair', () => {}, undefined, { consumerId: 'hare' });
    await eventually(() => expect(tortoise.assignment()).toHaveLength(1));
    await keepSending(
      context,
      'pair',
      numbered(10, (at) => ({ partition: `0-${at % 2}` })),
      500,
    );
    await finds('pair', { cause: 'slow-member', evidence: expect.stringMatching(/^tortoise finishes/) });
    await (await site.visit(context)).see('.alerts li', 'Slow member', 'tortoise');
  });

  test('a pause is told from a hang', async () => {
    (await site.member('paused', 'paused', () => {})).pause();
    await site.producer.send('paused', 1);
    await finds('paused', { cause: 'paused', offset: null });
  });

  test('an open circuit breaker is named', async () => {
    await site.producer.sendBatch('braked', numbered(10));
    await site.member('braked', 'braked', () => Promise.reject(new Error('down')), {
      retry: { attempts: 1 },
      circuitBreaker: { window: 10 },
    });
    await finds('braked', {
      cause: 'retrying',
      offset: 5,
      advice: expect.stringContaining('no more dead letters'),
    });
  });

  test('a slow loop is advised more members, since it takes one message at a time', async (context) => {
    const consumer = await createConsumer({ ...site.options, group: 'pair loop' });
    context.onTestFinished(() => consumer.close({ timeoutMs: 0 }));
    await keepSending(
      context,
      'pair loop',
      numbered(10, (at) => ({ partition: `0-${at % 2}` })),
      500,
    );
    void (async () => {
      for await (const _ of consumer.messages('pair loop')) await sleep(200);
    })();
    await finds('pair loop', { cause: 'slow', advice: expect.stringContaining('Add members, up to 2') });
  });

  test('HTTP receivers that have stopped asking are missed', async () => {
    const url = `http://127.0.0.1:${site.cluster.brokers[0].httpPort}/v1/groups/web`;
    await site.producer.send('web', 'for the topic to exist');
    await site.admin.resetGroup('web', { topic: 'web', to: 'latest', execute: true });
    const body = JSON.stringify({ topic: 'web', waitMs: 0 });
    await fetch(`${url}/receive`, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
    await site.producer.send('web', 'unwanted');
    await eventually(async () => {
      expect((await (await fetch(`${url}/diagnosis`)).json()).findings).toMatchObject([
        { cause: 'no-receivers' },
      ]);
    });
  });

  test('a retry that a member of 0.1.0 has noted counts only where it holds the offset up', async (context) => {
    await site.producer.sendBatch('old', numbered(10));
    await site.admin.resetGroup('old', { topic: 'old', to: 4, execute: true });
    const registry = await openRegistry(context, { zookeeper: site.cluster.zookeeper });
    const notes = paths.child(paths.retries('old'), 'old-1');
    const noteOf = (offset) =>
      codecs.retries.encode({ retries: [{ topic: 'old', partition: '0-0', offset, attempt: 2 }] });
    await Promise.all([registry.ensure(paths.members('old')), registry.ensure(paths.retries('old'))]);
    await registry.create(paths.member('old', 'old-1'), '{"topics":["old"]}');
    await registry.create(paths.owner('old', 'old', '0-0'), 'old-1');
    await registry.create(notes, noteOf(9));
    await finds('old', { cause: 'measuring' });
    await registry.write(notes, noteOf(4));
    await finds('old', { cause: 'retrying', offset: 4 });
  });

  test('a member that has gone idle stops writing its report', async (context) => {
    await site.member('quiet', 'quiet', () => {});
    const registry = await openRegistry(context, { zookeeper: site.cluster.zookeeper });
    const read = () => registry.read(paths.child(paths.retries('quiet'), 'quiet-1'));
    const partitionsOf = ({ data }) => JSON.parse(data).report.partitions;
    await eventually(async () => {
      await site.producer.send('quiet', 1);
      expect(partitionsOf(await read())).toHaveLength(1);
    });
    await eventually(async () => expect(partitionsOf(await read())).toEqual([]));
    const idle = await read();
    await sleep(5000);
    expect(await read()).toEqual(idle);
  });
});
