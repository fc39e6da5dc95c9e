// Every use of a Kafka client goes through these functions, which fail unless all of its messages arrived.
import type { Readings } from '../client/context.ts';
import type { Settings } from '../lab/settings.ts';
import type { Workspace } from '../lab/workspace.ts';
import { startCpuMeter } from '../systems/process-usage.ts';
import type { KafkaProtocolServer } from '../systems/system.ts';
import type { ConsumePlan, KafkaClient, ProducePlan } from './client.ts';
import { ensureTopic, storedInKafka } from './topics.ts';

/** A client, and the server that it runs against. */
export interface Pairing {
  workspace: Workspace;
  client: KafkaClient;
  server: KafkaProtocolServer;
}

/** Java's tool prints the mebibytes that it read with four decimals. */
const BYTES_PRECISION = 105;

/** Gives `produced`, `cpuMsPerMillion`, and at a fixed rate `p99Ms`. */
export async function produceTrial(
  { workspace, client, server }: Pairing,
  plan: Omit<ProducePlan, 'bootstrap'> & { partitions: number },
): Promise<Readings> {
  const { bootstrap } = server;
  await ensureTopic(server, plan.topic, plan.partitions);
  const before = await storedInKafka(bootstrap, plan.topic);
  const serverCpu = startCpuMeter(server.pids);
  const { count, perSecond, p99Ms } = await client.produce(workspace, { ...plan, bootstrap });
  const cpu = serverCpu(count);
  const stored = (await storedInKafka(bootstrap, plan.topic)) - before;
  if (count !== plan.count || stored !== plan.count) {
    throw new Error(`${plan.count} messages were sent, ${count} acknowledged and ${stored} stored.`);
  }
  return { produced: perSecond, ...cpu, ...(plan.perSecond && { p99Ms }) };
}

/** Reads a topic that holds exactly `count` messages of this size. Gives `consumed` and `cpuMsPerMillion`. */
export async function consumeTrial(
  { workspace, client, server }: Pairing,
  plan: Omit<ConsumePlan, 'bootstrap'> & { size: number },
): Promise<Readings> {
  const serverCpu = startCpuMeter(server.pids);
  const { count, bytes, perSecond } = await client.consume(workspace, {
    ...plan,
    bootstrap: server.bootstrap,
  });
  if (count !== plan.count || Math.abs(bytes - count * plan.size) > BYTES_PRECISION) {
    throw new Error(
      `${plan.count} messages of ${plan.size} bytes are stored, but ${count} were read, with ${bytes} bytes.`,
    );
  }
  return { consumed: perSecond, ...serverCpu(count) };
}

/**
 * Gets the code of the server and of Java's client compiled. A JVM optimizes a method after about 15,000 calls, and
 * most of a broker's methods run once for each request. So the batches are small: this makes about 25,000 of them.
 */
export async function warmUp({ server, ...rest }: Pairing, { scale }: Settings): Promise<void> {
  // Reading a server's CPU needs Linux, and a warm-up has no use for it.
  const pairing = { ...rest, server: { ...server, pids: [] } };
  const backlog = { topic: 'warm-up', size: 100, count: Math.ceil(250_000 * scale) };
  const batching = { batchBytes: 1200, windowBytes: 1024 * 1024, lingerMs: 0 };
  await produceTrial(pairing, { ...backlog, ...batching, partitions: 1, codec: 'none' });
  await consumeTrial(pairing, { ...backlog, fetchBytes: batching.batchBytes });
}
