import { expect, test, vi } from 'vitest';
import { choosePorts } from './dev-ports.ts';

const IN_USE = [8124, 9000];
vi.mock('@metaq/testing/ports', () => ({ isFree: async (port) => !IN_USE.includes(port) }));

test.each([
  [{}, [8123, 8125, 8126, 8127], [8120, 8121, 8122, 8128]],
  [{ brokerPort: 8999, httpPort: 0 }, [8999, 9001, 9002, 9003], [0, 0, 0, 0]],
  [{ httpPort: 8125 }, [8123, 8126, 8127, 8128], [8125, 8129, 8130, 8131]],
])('with %j, ports count up past those that are in use or given away', async (flags, ports, httpPorts) => {
  expect(await choosePorts(4, flags)).toEqual(
    ports.map((port, index) => ({ port, kafkaPort: 9092 + index, httpPort: httpPorts[index] })),
  );
});

test('a port that was asked for is not given up for another', async () => {
  await expect(choosePorts(1, { httpPort: 9000 })).rejects.toThrow('another --http-port');
  await expect(choosePorts(1, { kafkaPort: 9000 })).rejects.toThrow('another --kafka-port');
  await expect(choosePorts(2, { brokerPort: 65_535 })).rejects.toThrow('a lower --broker-port');
});
