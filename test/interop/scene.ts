import { randomUUID } from 'node:crypto';
import { expect, type TestContext } from 'vitest';
import type { Client } from './clients.ts';
import { Driver, type DriverSettings, until } from './driver.ts';

export const PARTITIONS = [0, 1, 2, 3];
export const KEYS = Array.from({ length: 40 }, (_, index) => `ключ-${'k'.repeat(index % 4)}${index}`);

/** A new topic that one client has created, and the drivers of that client which use it. */
export class Scene {
  readonly topic = `interop-${randomUUID()}`;
  readonly sent: string[] = [];
  readonly members: Driver[] = [];
  #command: string[] = [];
  readonly #connection: DriverSettings;
  readonly #context: TestContext;

  constructor(connection: DriverSettings, context: TestContext) {
    this.#connection = connection;
    this.#context = context;
  }

  static async create(client: Client, connection: DriverSettings, context: TestContext) {
    const scene = new Scene(connection, context);
    scene.#command = await client.install();
    await scene.start('create', { PARTITIONS: String(PARTITIONS.length) }).finish();
    return scene;
  }

  start(command: string, settings?: DriverSettings) {
    const environment = { ...this.#connection, TOPIC: this.topic, ...settings };
    return new Driver([...this.#command, command], environment, this.#context);
  }

  join(settings?: DriverSettings) {
    const member = this.start('consume', settings);
    this.members.push(member);
    return member;
  }

  /** Returns a new message for each key. The values are numbered, and they compress well. */
  nextMessages() {
    const messages = KEYS.map(
      (key, index) => `${key},${this.sent.length + index}-${'é'.repeat(60)},${index}`,
    );
    this.sent.push(...messages);
    return messages;
  }

  /** Waits until each partition belongs to exactly one of `members`, and they have as many each. */
  async shared(...members: Driver[]) {
    await until(members, () => {
      expect(members.flatMap(({ partitions }) => [...partitions]).sort()).toEqual(PARTITIONS);
      for (const { partitions } of members) expect(partitions.size).toBe(PARTITIONS.length / members.length);
    });
  }

  /** Waits for all that was sent, and checks that the group's members so far have had it once, and in order. */
  async received(...running: Driver[]) {
    const all = () => this.members.flatMap(({ received }) => received);
    await until(running, () =>
      expect(new Set(all().map(({ message }) => message))).toEqual(new Set(this.sent)),
    );
    expect(all()).toHaveLength(this.sent.length);
    for (const partition of PARTITIONS) {
      const inPartition = ({ received }) => received.filter((record) => record.partition === partition);
      const byOffset = inPartition({ received: all() }).sort((a, b) => a.offset - b.offset);
      expect(byOffset.map(({ offset }) => offset)).toEqual([...byOffset.keys()]);
      for (const records of [byOffset, ...this.members.map(inPartition)]) {
        const positions = records.map(({ message }) => this.sent.indexOf(message));
        expect(positions).toEqual(positions.toSorted((a, b) => a - b));
      }
    }
  }
}
