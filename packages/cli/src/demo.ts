import { setTimeout as delay } from 'node:timers/promises';
import { MetaqError } from '@metaq/common/protocol';
import { type Consumer, createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { print } from './terminal.ts';

const TOPIC = 'demo';
const MESSAGES = 8;
const STEP_TIMEOUT_MS = 30_000;

/** Sends a few messages to a group of two, and prints which member got each. */
export async function showDemo(zookeeper: string, partitions: number, stop: Promise<void>): Promise<void> {
  const until = async (what: string, isDone: () => boolean): Promise<boolean> => {
    for (const startMs = performance.now(); !isDone(); ) {
      if (performance.now() - startMs > STEP_TIMEOUT_MS) {
        throw new MetaqError('TIMEOUT', `The demo gave up waiting for ${what}.`);
      }
      if (!(await Promise.race([delay(20, true), stop]))) return false;
    }
    return true;
  };

  const producer = await createProducer({ zookeeper });
  const members: Consumer[] = [];
  const awaited = new Set<unknown>();
  try {
    for (const name of ['A', 'B']) {
      const member = await createConsumer({ zookeeper, group: 'demo' });
      members.push(member);
      await member.subscribe(TOPIC, ({ value, partition, offset }) => {
        if (awaited.delete(value))
          print(`  consumer ${name} got "${value}" from partition ${partition}, offset ${offset}`);
      });
    }
    const isShared = (): boolean => {
      const shares = members.map((member) => member.assignment().length);
      return (
        Math.min(...shares) >= Math.floor(partitions / 2) && shares.reduce((a, b) => a + b) >= partitions
      );
    };
    if (!(await until('the group to share the partitions', isShared))) return;

    print(`\nSending ${MESSAGES} messages to the topic "${TOPIC}", which a group of two consumers shares:`);
    for (let number = 1; number <= MESSAGES; number++) {
      awaited.add(`message ${number}`);
      await producer.send(TOPIC, `message ${number}`);
    }
    await until('its messages', () => awaited.size === 0);
  } finally {
    await Promise.all([producer, ...members].map((client) => client.close()));
  }
}
