import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { paths } from '@metaq/common/zookeeper';
import { type ConsumerOptions, createConsumer } from '@metaq/consumer';
import { type ClusterOptions, startCluster } from '@metaq/testing';
import { expect, type TestContext } from 'vitest';
import { findFaults } from './checker.ts';
import { History } from './history.ts';
import { openProducer } from './producers.ts';
import { openRegistry, until } from './registry.ts';

/** A cluster that closes with the test. */
export async function ownCluster({ onTestFinished }: TestContext, options: ClusterOptions) {
  const cluster = await startCluster(options);
  onTestFinished(() => cluster.close());
  return cluster;
}

/** A consumer that closes with the test, with its events and the warnings and errors that it has logged. */
export async function openConsumer({ onTestFinished }: TestContext, options: ConsumerOptions) {
  const logged: string[] = [];
  const note = (_: object, message: string) => void logged.push(message);
  const logger = { debug() {}, info() {}, warn: note, error: note };
  const consumer = await createConsumer({ sessionTimeoutMs: 20_000, logger, ...options });
  onTestFinished(() => consumer.close({ timeoutMs: 0 }));
  const events = { assigned: [], revoked: [], lost: [], gap: [], retry: [], deadLetter: [] };
  for (const [name, seen] of Object.entries(events))
    consumer.on(name, (event) => seen.push(...[event].flat()));
  return {
    consumer,
    logged,
    events,
    partitions: () => consumer.assignment().map(({ partition }) => partition),
  };
}

/** One topic, a group of the same name, and the history of both. */
export async function topicScene(context: TestContext, zookeeper: string, topic: string) {
  const history = new History();
  const [{ producer }, registry] = await Promise.all([
    openProducer(context, { zookeeper }),
    openRegistry(context, { zookeeper }),
  ]);
  const nodesUnder = async (path) => {
    const names = await registry.children(path);
    const nodes = await Promise.all(names.map((name) => registry.read(`${path}/${name}`)));
    return Object.fromEntries(names.map((name, index) => [name, nodes[index]?.data]));
  };
  const faults = () => findFaults({ sends: history.sends, handlings: history.handlings });
  const open = (options = {}) => openConsumer(context, { zookeeper, group: topic, ...options });

  return {
    topic,
    history,
    producer,
    registry,
    open,
    owners: () => nodesUnder(paths.owners(topic, topic)),
    offsets: () => nodesUnder(paths.offsets(topic, topic)),
    /** Sends probes: keyed, unless `options` are given. */
    async send(count, options?) {
      const sends = Array.from({ length: count }, (_, index) => {
        const fields = options ?? { key: `key-${index % 97}` };
        return history.send((probe) => producer.send(topic, probe, fields), { topic, key: fields.key });
      });
      for (const { outcome, error } of await Promise.all(sends)) expect(outcome, error).toBe('acknowledged');
    },
    async join(options = {}, work?, subscribeOptions?) {
      const member = await open(options);
      await member.consumer.subscribe(topic, history.handler(work), subscribeOptions);
      return member;
    },
    spawn: (options = {}, program = 'member') =>
      spawnMember(context, history, program, { zookeeper, group: topic, topic, ...options }),
    /** Waits until everything has been handled, and has the checker judge the history. */
    async judge() {
      await until(() =>
        expect(new Set(history.handlings.map(({ id }) => id)).size).toBe(history.sends.length),
      );
      await until(() => expect(faults()).toEqual([]));
    },
  };
}

function spawnMember({ onTestFinished }: TestContext, history: History, program: string, options) {
  const file = fileURLToPath(new URL(`./${program}.js`, import.meta.url));
  const child = spawn(process.execPath, ['--expose-gc', file, JSON.stringify(options)], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines = [];
  const running = new Map();
  createInterface(child.stdout).on('line', (text) => {
    const line = JSON.parse(text);
    const { type, atUs, id, partition, offset, epoch, isExcused } = line;
    lines.push(line);
    if (type === 'start') {
      // Excused until it ends: a handler that was killed holds no key.
      const handling = {
        id,
        group: '',
        topic: options.topic,
        partition,
        offset,
        startUs: atUs,
        isExcused: true,
      };
      running.set(`${partition} ${offset} ${epoch}`, handling);
      history.handlings.push(handling);
    } else if (type === 'end') {
      Object.assign(running.get(`${partition} ${offset} ${epoch}`), { endUs: atUs, isExcused });
    }
  });
  const exited = once(child, 'close').then(([status]) => status);
  const printed = (type) => lines.filter((line) => line.type === type);
  return {
    child,
    exited,
    printed,
    prints: (type, count = 1) => until(() => expect(printed(type).length).toBeGreaterThanOrEqual(count)),
    end(signal) {
      child.kill(signal);
      return exited;
    },
  };
}
