import { DEFAULT_PORTS } from '@metaq/broker/config';
import { MetaqError } from '@metaq/common/protocol';
import { isFree, type Ports } from '@metaq/testing/ports';

export interface FirstPorts {
  brokerPort?: number | undefined;
  kafkaPort?: number | undefined;
  httpPort?: number | undefined;
}

const MAX_PORT = 65_535;

/** Chooses the ports for `count` processes, counting up from each first port past any in use. 0 means any port. */
export async function choosePorts(
  count: number,
  { brokerPort, kafkaPort, httpPort }: FirstPorts,
): Promise<Ports[]> {
  const taken = new Set([brokerPort, kafkaPort, httpPort]);
  const countUp = async (flag: string, given: number | undefined, usual: number): Promise<number[]> => {
    if (given === 0) return Array(count).fill(0);
    if (given !== undefined && !(await isFree(given)))
      throw new MetaqError(
        'START_REFUSED',
        `Port ${given} is in use. Stop what holds it, or give another ${flag}.`,
      );
    const ports = given === undefined ? [] : [given];
    for (let port = given ?? usual; ports.length < count; port++) {
      if (port > MAX_PORT)
        throw new MetaqError('START_REFUSED', `Too few ports are free. Give a lower ${flag}.`);
      if (!taken.has(port) && (await isFree(port))) ports.push(port);
    }
    for (const port of ports) taken.add(port);
    return ports;
  };
  const ports = await countUp('--broker-port', brokerPort, DEFAULT_PORTS.serverPort);
  const httpPorts = await countUp('--http-port', httpPort, DEFAULT_PORTS.dashboardHttpPort);
  const kafkaPorts = await countUp('--kafka-port', kafkaPort, DEFAULT_PORTS.kafkaPort);
  return ports.map((port, index) => ({
    port,
    kafkaPort: kafkaPorts[index] as number,
    httpPort: httpPorts[index] as number,
  }));
}
