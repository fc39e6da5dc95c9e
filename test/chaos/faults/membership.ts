import { setTimeout as sleep } from 'node:timers/promises';
import { createAdmin } from '@metaq/admin';
import type { Fault } from '../fault.ts';
import { REPLICAS, type World } from '../world.ts';

const MAX_SETS = 3;
const MAX_TRIES = 10;

/** It is never undone. A first start is not tried again, so ZooKeeper is left alone meanwhile. */
export const addBroker: Fault = {
  weight: 2,
  aim(world) {
    if (world.wired.replicas.length >= MAX_SETS * REPLICAS) return undefined;
    return {
      what: 'add a broker',
      takes: ['the membership', world.ensemble],
      async begin() {
        const adding = world.wired.addSet(REPLICAS);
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
        await administer(world, (admin) => admin.drainBroker(brokerId, { wait: false })).catch((error) => {
          // A topic that was made while the other brokers were away has nowhere to go yet.
          if (!/^Only broker/.test(error.message)) throw error;
        });
        return () => administer(world, (admin) => admin.cancelDrain(brokerId));
      },
    };
  },
};

/** As an operator would: a call that meets a fault of ZooKeeper, or finds no broker, is made again. */
async function administer(world: World, call: (admin) => Promise<unknown>) {
  for (let attempt = 1; ; attempt++) {
    try {
      const admin = await createAdmin(world.judgeOptions);
      return await call(admin).finally(() => admin.close());
    } catch (error) {
      if (attempt === MAX_TRIES || !error.retriable) throw error;
      await sleep(2000);
    }
  }
}
