import { expect, test } from 'vitest';
import { formatEnsemble, parseConnectString } from './connect-string.ts';

test.each([
  ['zk', undefined, 'zk:2181'],
  [' a:1, b:2 ,/metaq/ ', undefined, 'a:1,b:2/metaq'],
  ['[::1]:2182,[fe80::1%eth0]/', undefined, '[::1]:2182,[fe80::1%eth0]:2181'],
  ['zk_1.example:65535/a', 'b/c/', 'zk_1.example:65535/a/b/c'],
])('%j with the root %j is %s', (text, root, expected) => {
  expect(formatEnsemble(parseConnectString(text, root))).toBe(expected);
});

test('an IPv6 host loses its brackets', () => {
  expect(parseConnectString('[::1]:7').servers).toEqual([{ host: '::1', port: 7 }]);
});

test.each([
  ['', 'names no server'],
  ['/root', 'names no server'],
  ['zk:65536', 'port 65536'],
  ['zk:0', 'port 0'],
  ['zk:port', 'not a host and port'],
  ['::1', 'not a host and port'],
  ['a b', 'not a host and port'],
  ['zk://host', 'not a host and port'],
  ['zk/a/../b', '".."'],
  ['zk/😀', 'forbids'],
])('%j is refused', (text, cause) => {
  expect(() => parseConnectString(text)).toThrow(cause);
});
