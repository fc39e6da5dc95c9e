import { expect, test } from 'vitest';
import { loadConfig } from '../config/index.ts';
import { advertisedHost, checkLocalSettings } from './reachability.ts';

const configOf = (system: object, connect: string) =>
  loadConfig({ system: { brokerId: 0, ...system }, zookeeper: { 'zk.zkConnect': connect } });

test('a broker on loopback refuses a remote ZooKeeper by its address alone, and a trusted one does not', async () => {
  const remote = '127.0.0.1:2181,192.0.2.1:2181';
  await expect(checkLocalSettings(await configOf({}, remote))).rejects.toThrow(
    /192\.0\.2\.1[\s\S]*trustedNetwork=true/,
  );
  await expect(checkLocalSettings(await configOf({ trustedNetwork: true }, remote))).resolves.toBeUndefined();
});

test('clients are told hostName, or the address that it listens on, or the one that reaches ZooKeeper', async () => {
  const hostOf = async (system: object) =>
    advertisedHost(await configOf({ trustedNetwork: true, ...system }, 'localhost:2181'));
  expect(await hostOf({ hostName: 'mq.example' })).toBe('mq.example');
  expect(await hostOf({ bindAddress: '127.0.0.7' })).toBe('127.0.0.7');
  expect(await hostOf({})).toBe('127.0.0.1');
});
