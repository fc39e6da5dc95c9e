// A fresh process for one job. It gets its order as an argument, and answers over the IPC channel.
import { once } from 'node:events';
import type { JobContext, Readings } from './context.ts';
import { DRIVERS } from './driver.ts';
import { JOBS, type Job, type Order } from './jobs.ts';

const order: Order = JSON.parse(process.argv[2] ?? '');
process.on('disconnect', () => process.exit(1));

const { connect } = await DRIVERS[order.driver]();
const perform = JOBS[order.job.name] as (context: JobContext, job: Job) => Promise<Readings>;
const untilStopped = async (): Promise<void> => {
  process.send?.('running');
  await once(process, 'message');
};
const readings = await perform(
  { ...order, driver: await connect(order.address, order.usage), untilStopped },
  order.job,
);
process.send?.(readings, () => process.exit());
