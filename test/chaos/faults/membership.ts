import { setTimeout as sleep } from 'node:timers/promises';
import type { Fault } from '../fault.ts';
import { administer, removeStopped } from '../operator.ts';
import { REPLICAS, type World } from '../world.ts';

const MAX_SETS = 3;
const MAX_DRAIN_MS = 40_000;

/** A first start is not tried again, so ZooKeeper is left alone meanwhile. */
export const addBroker: Fault = {
  weight: 2,
  aim(world) {
    if (world.wired.replicas.length >= MAX_SETS * REPLICAS) return undefined;
    return {
      what: 'add a broker',
      takes: ['the membership', world.ensemble],
      async begin() {
        const adding = world.addSet();
        const release = world.take(...world.wired.replicas.slice(-REPLICAS));
        await adding.finally(release);
        return () => {};
      },
    };
  },
};

/** The keys leave, and come back when the drain is cancelled, whether or not it has ended by then. */
export const drainBroker: Fault = {
  weight: 4,
  aim(world, random) {
    const { brokerId } = random.pick(world.wired.replicas);
    return {
      what: `drain broker ${brokerId}`,
      takes: ['the membership'],
      async begin() {
        await drain(world, brokerId);
        return () => administer(world, (admin) => admin.cancelDrain(brokerId));
      },
    };
  },
};

/** One of three brokers is drained, stopped and removed. The earlier rounds' topics have no group, so that takes consent. */
export const removeBroker: Fault = {
  weight: 0.7,
  aim(world, random) {
    if (world.wired.replicas.length < MAX_SETS * REPLICAS) return undefined;
    const { brokerId } = random.pick(world.wired.replicas);
    return {
      what: `remove broker ${brokerId}`,
      takes: ['the membership'],
      async begin() {
        const deadlineMs = performance.now() + MAX_DRAIN_MS;
        while ((await drain(world, brokerId, true))?.state !== 'drained') {
          if (performance.now() > deadlineMs)
            return () => administer(world, (admin) => admin.cancelDrain(brokerId));
          await sleep(1000);
        }
        const set = world.wired.setOf(brokerId);
        // They are never released, so that no fault that had already aimed at one can strike.
        while (!world.take(...set, `the disks of broker ${brokerId}`)) await sleep(100);
        await Promise.all(set.map((replica) => replica.end('stop')));
        world.removedBrokerIds.add(brokerId);
        await removeStopped(world, brokerId);
        await world.wired.dropSet(brokerId);
        world.say(`  Broker ${brokerId} has been removed`);
        return () => {};
      },
    };
  },
};

function drain(world: World, brokerId: number, acceptDataLoss = false) {
  return administer(world, (admin) => admin.drainBroker(brokerId, { wait: false, acceptDataLoss })).catch(
    (error) => {
      // A topic that was made while the other brokers were away has nowhere to go yet, and a fixed topic cannot leave.
      if (!/^Only broker|which is fixed/.test(error.message)) throw error;
    },
  );
}
