import { createHash, type Hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { createProducer } from '@metaq/producer';
import { findFaults } from '../support/checker.ts';
import { type Found, type Handling, History, type Probe, type Send } from '../support/history.ts';
import { readBack } from '../support/read-back.ts';
import { ClientProcess, type ClientSpec } from './client-process.ts';
import type { Verdict } from './workload.ts';
import type { World } from './world.ts';

const CATCH_UP_MS = 60_000;

/** The history of one topic, joined from the processes that write and read it. */
export class TopicRecord {
  readonly sends = new Map<string, Send>();
  readonly handlings: Handling[] = [];
  /** Each generation that a member of a Kafka group has taken part in. */
  readonly generations: { group: string; generation: number }[] = [];
  /** Gives the value that stands for a probe in this topic. */
  encode = (probe: Probe): unknown => probe;
  readonly #gaps: object[] = [];
  readonly #world: World;
  readonly #topic: string;

  static async open(world: World, topic: string) {
    await world.witness.follow(topic);
    return new TopicRecord(world, topic);
  }

  private constructor(world: World, topic: string) {
    this.#world = world;
    this.#topic = topic;
  }

  /** Its program reports `send` as a send begins and ends, `start` and `end` for a handler, and any `gap` or `generation`. */
  startClient(name: string, program: ClientSpec['program'], settings: object = {}) {
    const unsettled = new Map<string, Send>();
    const running = new Map<number, Handling>();
    const onReport: ClientSpec['onReport'] = ({ type, ...fields }) => {
      if (type === 'send') {
        const send = fields as Send;
        this.sends.set(send.id, send);
        if (send.outcome === 'unsettled') unsettled.set(send.id, send);
        else unsettled.delete(send.id);
      } else if (type === 'start') {
        running.set((fields as Handling).startUs, fields as Handling);
        this.handlings.push(fields as Handling);
      } else if (type === 'end') {
        const { startUs, endUs, isExcused } = fields as Handling;
        const handling = running.get(startUs) as Handling;
        Object.assign(handling, { endUs, isExcused: isExcused || handling.isExcused });
        running.delete(startUs);
      } else if (type === 'gap') this.#gaps.push(fields);
      else if (type === 'generation') this.generations.push(fields as TopicRecord['generations'][0]);
    };
    const onInterrupt: ClientSpec['onInterrupt'] = (how) => {
      for (const handling of running.values()) handling.isExcused = true;
      if (how === 'killed') for (const send of unsettled.values()) send.outcome = 'unknown';
    };
    const topic = this.#topic;
    const spec = {
      name: `${topic}.${name}`,
      program,
      settings: { topic, ...settings },
      onReport,
      onInterrupt,
    };
    return ClientProcess.start(this.#world, spec);
  }

  progress() {
    const count = (...outcomes: string[]) =>
      [...this.sends.values()].filter(({ outcome, error }) => outcomes.includes(error ? 'failed' : outcome))
        .length;
    return `${count('acknowledged')} acknowledged, ${count('failed')} failed, ${this.handlings.length} handled`;
  }

  tally() {
    return { acknowledged: this.#acknowledged().length, handled: this.handlings.length };
  }

  async judge(producers: ClientProcess[], members: ClientProcess[]): Promise<Verdict> {
    await Promise.all(producers.map((producer) => producer.stop()));
    const isIdle = this.#acknowledged().length === 0;
    const lastIds = await this.#markEnds();
    const deadlineMs = performance.now() + CATCH_UP_MS;
    while (members.length > 0 && !this.#isHandled() && performance.now() < deadlineMs) await sleep(100);
    await Promise.all(members.map((member) => member.stop()));

    const { stored, gaps } = await this.#world.readBack(this.#topic, this.#acknowledged());
    const history = { sends: [...this.sends.values()], handlings: this.handlings, stored };
    const wrongs = [
      ...(isIdle ? ['no send was acknowledged'] : []),
      ...(members.length > 0 && this.handlings.length === 0 ? ['no message was handled'] : []),
      ...findFaults(history).map(({ kind, id, detail }) => `${kind}: ${id}, ${detail}`),
      ...[...this.#gaps, ...gaps].map((gap) => `gap: ${JSON.stringify(gap)}`),
    ];
    return { wrongs, history, recheck: recheckOf(this.#world, this.#topic, lastIds, digestsOf(stored)) };
  }

  /** A last message in each partition, so that a reader who has them has seen any stray copy too. */
  async #markEnds() {
    const topic = this.#topic;
    const history = new History('end');
    const producer = await createProducer(this.#world.judgeOptions);
    try {
      for (const partition of await producer.partitions(topic)) {
        const details = { topic, mayReroute: false };
        const send = await history.send(
          (probe) => producer.send(topic, this.encode(probe), { partition }),
          details,
        );
        if (send.error) this.#world.complaints.push(`${topic} ${partition} takes no message: ${send.error}`);
        this.sends.set(send.id, send);
      }
    } finally {
      await producer.close();
    }
    return lastInEachPartition(this.sends.values());
  }

  #acknowledged() {
    return [...this.sends.values()].filter(({ place }) => place).map(({ id }) => id);
  }

  #isHandled() {
    const handled = new Set(this.handlings.map(({ id }) => id));
    return this.#acknowledged().every((id) => handled.has(id));
  }
}

function lastInEachPartition(sends: Iterable<Send>) {
  const last = new Map<string, { id: string; offset: number }>();
  for (const { id, place } of sends) {
    if (place && place.offset > (last.get(place.partition)?.offset ?? -1))
      last.set(place.partition, { id, offset: place.offset });
  }
  return new Map(Array.from(last, ([partition, { id }]) => [partition, id]));
}

/** Both maps are by partition. */
function recheckOf(world: World, topic: string, lastIds: Map<string, string>, digests: Map<string, string>) {
  return async () => {
    const awaited = [...lastIds].filter(([partition]) => !world.hasLeft(partition)).map(([, id]) => id);
    const now = digestsOf((await readBack(world.judgeOptions, topic, awaited)).stored);
    return [...new Set([...digests.keys(), ...now.keys()])]
      .filter((partition) => !world.hasLeft(partition) && now.get(partition) !== digests.get(partition))
      .map((partition) => `${topic} ${partition} no longer holds what it held after its round`);
  };
}

function digestsOf(stored: Found[]) {
  const hashes = new Map<string, Hash>();
  for (const { partition, offset, value } of stored.toSorted((a, b) => a.offset - b.offset))
    hashes.set(partition, (hashes.get(partition) ?? createHash('sha256')).update(`${offset} ${value.id}\n`));
  return new Map(Array.from(hashes, ([partition, hash]) => [partition, hash.digest('hex')]));
}
