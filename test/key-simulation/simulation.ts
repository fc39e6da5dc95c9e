/** Runs the rules of key order among modelled brokers, producers and groups, with faults, from a seed. */
import { KeyOwnershipHistory } from '@metaq/common/protocol';
import {
  firstLayout,
  withFolded,
  withNextGeneration,
} from '../../packages/broker/src/cluster/keys/layout-changes.ts';
import { ModelGroup } from './model-group.ts';
import { ModelPartition } from './model-partition.ts';
import { ModelProducer } from './model-producer.ts';
import { SharedState } from './shared-state.ts';

type Action = [weight: number, act: () => void];

const BROKERS = ['0', '1', '2'];
const STORMY_STEPS = 6000;
const MAX_CALM_STEPS = 300_000;

class KeySimulation {
  readonly #shared: SharedState;
  readonly #partitions: ModelPartition[] = [];
  readonly #producers: ModelProducer[];
  readonly #groups: ModelGroup[];

  constructor(shared: SharedState) {
    this.#shared = shared;
    const node = { id: 1, brokers: { 0: { readable: 2, writable: 2 } } };
    for (const id of BROKERS) shared.live.add(id);
    shared.versions.push({ ...node, keys: firstLayout(node, shared.live) });
    this.#host('0', 2);
    this.#producers = [1, 2].map((id) => new ModelProducer(shared, id));
    this.#groups = [new ModelGroup(shared, 'group'), new ModelGroup(shared, 'alone', true)];
  }

  play(): void {
    const { random } = this.#shared;
    // Each run has a pace of its own for every action, so that some have backlogs, and some stale views.
    const stormy = [...this.#work(), ...this.#faults()].map(
      ([weight, act]): Action => [weight * random.pick([0.2, 1, 1, 3]), act],
    );
    this.#take(STORMY_STEPS, stormy);
    for (const id of BROKERS) this.#shared.live.add(id);
    const calm = this.#work();
    for (let steps = 0; steps < MAX_CALM_STEPS && this.#unfinished(); steps += 500) this.#take(500, calm);
    this.#judge();
  }

  #take(steps: number, actions: Action[]): void {
    const total = actions.reduce((sum, [weight]) => sum + weight, 0);
    for (let step = 0; step < steps; step++) {
      let lot = this.#shared.random.next() * total;
      actions.find(([weight]) => {
        lot -= weight;
        return lot < 0;
      })?.[1]();
    }
  }

  #work(): Action[] {
    const { random } = this.#shared;
    const producer = () => random.pick(this.#producers);
    const group = () => random.pick(this.#groups);
    return [
      [30, this.#inPartition((partition) => producer().depart(partition))],
      [30, this.#inPartition((partition) => producer().deliver(partition, 'requests'))],
      [30, this.#inPartition((partition) => producer().deliver(partition, 'replies'))],
      [4, () => producer().hear()],
      [25, this.#inPartition((partition) => partition.commit())],
      [20, this.#inPartition((partition) => partition.seal())],
      [12, () => random.pick(this.#partitions).landWrite()],
      [3, () => this.#nextGeneration()],
      [40, this.#inPartition((partition) => group().read(partition))],
      [10, () => group().commit(random.pick(this.#partitions))],
      [15, () => group().hear(random.pick(this.#partitions))],
    ];
  }

  #faults(): Action[] {
    const shared = this.#shared;
    const { random } = shared;
    return [
      [14, () => random.pick(this.#producers).send()],
      [0.6, () => this.#resize(random.pick(BROKERS), random.int(0, 2))],
      [3, this.#inPartition((partition) => partition.changeLeader())],
      [3, this.#inPartition((partition) => random.pick(this.#producers).loseConnection(partition))],
      [0.3, () => random.pick(this.#producers).timeOut(random.pick(this.#partitions))],
      [0.2, () => shared.live.delete(random.pick(BROKERS)) && shared.note('outages')],
      [1, () => shared.live.add(random.pick(BROKERS))],
      [1, () => random.pick(this.#groups).loseOwner(random.pick(this.#partitions))],
      [0.1, this.#inPartition((partition) => partition.expire())],
      [0.5, () => this.#fold()],
      [0.05, () => this.#startLate()],
    ];
  }

  #inPartition(act: (partition: ModelPartition) => void): () => void {
    return () => {
      const partition = this.#shared.random.pick(this.#partitions);
      if (partition.isUp) act(partition);
    };
  }

  #host(brokerId: string, count: number): void {
    for (let index = 0; index < count; index++) {
      const name = `${brokerId}-${index}`;
      if (!this.#partitions.some((each) => each.name === name))
        this.#partitions.push(new ModelPartition(this.#shared, name));
    }
  }

  #resize(brokerId: string, writable: number): void {
    const { node, versions, live } = this.#shared;
    if (!live.has(brokerId)) return;
    const readable = Math.max(writable, node.brokers[brokerId]?.readable ?? 0);
    versions.push({ ...node, brokers: { ...node.brokers, [brokerId]: { readable, writable } } });
    this.#host(brokerId, readable);
    this.#shared.note(writable === 0 ? 'drains' : 'new partition counts', `${brokerId}: ${writable}`);
  }

  #nextGeneration(): void {
    const shared = this.#shared;
    const before = shared.node.keys.generations.at(-1).partitions;
    if (!shared.changeKeys((node) => withNextGeneration(node, shared.live))) return;
    const { partitions } = shared.node.keys.generations.at(-1);
    shared.note('generations', partitions.join(' '));
    for (const left of before.filter((partition) => !partitions.includes(partition))) {
      const [brokerId, index] = left.split('-');
      if (Number(index) < shared.node.brokers[brokerId].writable)
        throw new Error(`An outage took the keys of ${left}.`);
    }
  }

  #fold(): void {
    const [{ generation, seals }] = KeyOwnershipHistory.of(this.#shared.node.keys).changes;
    const hasPassed = (group) =>
      Object.entries(seals).every(([giver, seal]) => group.progressIn(giver) >= seal);
    if (this.#groups.every(hasPassed) && this.#shared.changeKeys(({ keys }) => withFolded(keys, generation)))
      this.#shared.note('folds', String(generation));
  }

  #startLate(): void {
    if (this.#groups.length > 2) return;
    const group = new ModelGroup(this.#shared, 'late');
    for (const partition of this.#partitions) group.startAtEnd(partition);
    this.#groups.push(group);
    this.#shared.note('groups started at the end');
  }

  #unfinished(): string | undefined {
    const { node, live, messages } = this.#shared;
    if (KeyOwnershipHistory.of(node.keys).unsealed.size > 0 || withNextGeneration(node, live))
      return 'The layout never settled.';
    for (const message of messages) {
      if (!message.outcome) return `Message ${message.number} never settled.`;
      const group = this.#groups.find(
        ({ delivered, excused }) => !delivered.has(message) && !excused.has(message),
      );
      if (group && message.outcome === 'acknowledged')
        return `Message ${message.number} never reached ${group.name}.`;
    }
    return undefined;
  }

  #judge(): void {
    const stored = new Set();
    for (const message of this.#partitions.flatMap(({ entries }) =>
      entries.flatMap(({ messages = [] }) => messages),
    )) {
      if (stored.has(message)) throw new Error(`Message ${message.number} is stored twice.`);
      stored.add(message);
    }
    for (const { name, delivered } of this.#groups) {
      const latest = new Map<string, number>();
      for (const { producerId, slot, number, outcome } of delivered) {
        if (outcome !== 'acknowledged') continue;
        const before = latest.get(`${producerId} ${slot}`) ?? -1;
        if (before > number)
          throw new Error(`Out of order: ${name} got ${before} before ${number} in slot ${slot}.`);
        latest.set(`${producerId} ${slot}`, number);
      }
    }
    const unfinished = this.#unfinished();
    if (unfinished) throw new Error(unfinished);
  }
}

/** Gives the first failure, if there is one. `counts` gathers how often each kind of event happened. */
export function simulate(firstSeed: number, seeds: number, counts: Record<string, number> = {}) {
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
    const shared = new SharedState(seed, counts);
    try {
      new KeySimulation(shared).play();
    } catch (error) {
      return { seed, error, trace: shared.trace.filter((line) => !line.startsWith('holds')) };
    }
  }
  return undefined;
}
