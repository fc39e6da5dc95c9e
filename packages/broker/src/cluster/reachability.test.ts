import { expect, test } from 'vitest';
import { loadConfig } from '../config/index.ts';
import { advertisedHost, checkLocalSettings, peerAddressOf } from './reachability.ts';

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

test('other brokers are told peerHostName, or what clients are told unless that is a port on their own loopback', async () => {
  const peerOf = async (hostName: string, system: object = {}) => {
    const settings = { trustedNetwork: true, hostName, advertisedPort: 9000, ...system };
    return peerAddressOf(await configOf(settings, 'localhost:2181'), { host: hostName, port: 9000 }, 8123);
  };
  expect(await peerOf('mq.example', { peerHostName: 'inside' })).toEqual({ host: 'inside', port: 8123 });
  expect(await peerOf('mq.example')).toEqual({ host: 'mq.example', port: 9000 });
  expect(await peerOf('localhost', { bindAddress: '192.0.2.7' })).toEqual({ host: '192.0.2.7', port: 8123 });
  // A proxy on the broker's own machine.
  expect(await peerOf('localhost', { trustedNetwork: false })).toEqual({ host: 'localhost', port: 9000 });
});
