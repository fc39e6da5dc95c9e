import { expect, test } from 'vitest';
import { codecs } from './codecs.ts';

test('fields of a later version survive a rewrite', () => {
  const data = '{"id":1,"brokers":{"0":{"readable":1,"writable":1,"draining":true}},"settings":{}}';
  expect(codecs.topic.encode(codecs.topic.decode(data, '/t'))).toBe(data);
});

test('an offset is a plain number, up to the largest safe one', () => {
  for (const offset of [0, 1200, Number.MAX_SAFE_INTEGER]) {
    expect(codecs.offset.encode(offset)).toBe(`${offset}`);
    expect(codecs.offset.decode(`${offset}`, '/o')).toBe(offset);
  }
});

test.each([
  ['offset', ''],
  ['offset', '-1'],
  ['offset', '1e3'],
  ['offset', '9007199254740993'],
  ['offset', '123-456'],
  ['broker', 'meta://host:8123'],
  ['broker', '{"host":"h","port":9092}'],
  ['broker', '{"host":"h","port":65536,"httpPort":1,"replicaId":0,"storageId":"s","epoch":1}'],
  ['member', 'null'],
  ['member', '{"topics":[],"tags":[["t"]]}'],
  ['start', '{"at":"latest","offsets":{}}'],
  ['start', '{"at":0,"offsets":[[1]]}'],
  ['redriven', '{"1/0-0":-1}'],
  ['topic', '{"id":1,"brokers":{},"keys":{"hash":"h","generations":[{"partitions":["0-0","0-0"]}]}}'],
  ['topic', '{"id":1,"brokers":{"x":{"readable":1,"writable":1}}}'],
  ['topic', '{"id":1,"brokers":{},"keys":{"hash":"h","generations":[]}}'],
])('a %s node that holds %j is refused by its path', (kind, data) => {
  expect(() => codecs[kind].decode(data, '/the/path')).toThrow(
    expect.objectContaining({ code: 'BAD_REGISTRY', message: expect.stringContaining('/the/path') }),
  );
});

test('the error names the field', () => {
  expect(() => codecs.drain.decode('{"isDone":true,"waitingFor":[1]}', '/d')).toThrow(
    '"waitingFor" is missing or wrong',
  );
});
