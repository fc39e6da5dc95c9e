import { setTimeout as sleep } from 'node:timers/promises';
import { type Admin, createAdmin } from '@metaq/admin';
import type { WiredReplica } from '../support/wired-cluster.ts';
import type { World } from './world.ts';

const MAX_CALLS = 20;
const MAX_STARTS = 5;

/**
 * As an operator would: a call that meets a fault of ZooKeeper, or finds no broker, is made again. So is one that fails
 * with any of `passingCodes`.
 */
export async function administer<Result>(
  world: World,
  call: (admin: Admin) => Promise<Result>,
  passingCodes: string[] = [],
) {
  for (let attempt = 1; ; attempt++) {
    try {
      const admin = await createAdmin(world.judgeOptions);
      return await call(admin).finally(() => admin.close());
    } catch (error) {
      if (attempt === MAX_CALLS || !(error.retriable || passingCodes.includes(error.code))) throw error;
      await sleep(1000);
    }
  }
}

/** As a supervisor would: a start may fail while ZooKeeper is away. Any other refusal fails the run. */
export async function start(world: World, replica: WiredReplica, flags?: string[]) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await replica.start(flags);
    } catch (error) {
      if (attempt === MAX_STARTS || !/ZooKeeper/.test(error.message)) throw error;
      world.say(`${replica.name} is started again. ${error.message}`);
    }
  }
}

/** ZooKeeper may still list the broker as running. An attempt whose answer was lost may have removed it. */
export async function removeStopped(world: World, brokerId: number) {
  const remove = (admin: Admin) => admin.removeBroker(brokerId, { execute: true, acceptDataLoss: true });
  await administer(world, remove, ['BROKER_RUNNING']).catch((error) => {
    if (error.code !== 'UNKNOWN_BROKER') throw error;
  });
}
