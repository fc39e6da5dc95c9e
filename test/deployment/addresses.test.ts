import { networkInterfaces } from 'node:os';
import { BrokerConnection } from '@metaq/common/client';
import { expect, test } from 'vitest';
import { ApiVersions } from '../../packages/broker/src/protocols/kafka/apis/api-versions.ts';
import { reservePort } from '../../packages/testing/src/ports.ts';
import { runCommand, scratchFolder, startCommand } from '../support/command.ts';
import { httpBroker } from '../support/http.ts';
import { kafkaClient } from '../support/kafka-client.ts';

const hasIPv6 = Object.values(networkInterfaces()).some((list) =>
  list.some(({ address }) => address === '::1'),
);

test('dev serves on the ports that its flags name', async (context) => {
  const [port, kafkaPort, httpPort] = [await reservePort(), await reservePort(), await reservePort()];
  const flags = [
    '--brokers=1',
    `--broker-port=${port}`,
    `--kafka-port=${kafkaPort}`,
    `--http-port=${httpPort}`,
  ];
  const dev = startCommand(['dev', ...flags], { cwd: scratchFolder() });
  await dev.shows(new RegExp(`127.0.0.1:${port}, .*The dashboard is at http://127.0.0.1:${httpPort}/`, 's'));
  expect((await fetch(`http://127.0.0.1:${httpPort}/readyz`)).status).toBe(200);
  expect((await kafkaClient(context, kafkaPort).request(ApiVersions, {}, 0)).errorCode).toBe(0);
  await expect(kafkaClient(context, httpPort).request(ApiVersions, {}, 0)).rejects.toThrow('closed');
  await dev.shows(/The peer is a Kafka client/);
  dev.child.kill();
  await dev.ended;
});

test.runIf(hasIPv6)(
  'a broker on an IPv6 address is dialled there, and shown in brackets',
  async (context) => {
    const site = await httpBroker({ system: { bindAddress: '[::1]' } });
    context.onTestFinished(() => site.close());
    const { port, httpPort } = site.broker;
    const address = `[::1]:${port}`;
    const published = await fetch(`http://[::1]:${httpPort}/v1/topics/t/messages`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: '{"messages": [{"value": 1}]}',
    });
    expect(published.status).toBe(200);
    expect((await runCommand(['produce', 't', '--brokers', address], { input: 'direct' })).status).toBe(0);
    expect((await runCommand(['brokers', '--zookeeper', site.options.zookeeper])).stdout).toContain(address);
    await expect(httpBroker({ zookeeper: site.settings.zookeeper })).rejects.toThrow(
      `running at ${address}.`,
    );
    await expect(new BrokerConnection({ host: '::1', port, brokerId: 7 }).greeting).rejects.toThrow(
      `at ${address} is`,
    );
  },
);
