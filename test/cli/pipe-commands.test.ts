import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { createConsumer } from '@metaq/consumer';
import { createProducer } from '@metaq/producer';
import { startCluster } from '@metaq/testing';
import { afterAll, expect, test } from 'vitest';
import { COMMAND, runCommand, startCommand } from '../support/command.ts';

const system = { numPartitions: 2, maxMessageSize: '64KB' };
const topics = { '*': null, 't-*': {}, 't-closed': { acceptPublish: false } };
const cluster = await startCluster({ brokers: 2, settings: { system, topics } });
const producer = await createProducer({ zookeeper: cluster.zookeeper });
const env = { ...process.env, METAQ_ZOOKEEPER: cluster.zookeeper };

afterAll(async () => {
  await producer.close();
  await cluster.close();
});

const metaq = (line, input?) => runCommand(line.split(' '), { input, env });
const start = (line) => startCommand(line.split(' '), { env });
const linesOf = (text) => text.split('\n').slice(0, -1);
const numbers = (count) => Array.from({ length: count }, (_, i) => String(i).padStart(40, '0'));
const fill = (topic, values) =>
  producer.sendBatch(
    topic,
    values.map((value) => ({ value })),
  );

test.concurrent('lines come out as they went in, whatever their bytes and endings', async () => {
  const bytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
  const input = bytes('\uFEFFone\r\n\n订单\u001b[1m\n', [0xc5, 0xe4, 0xff], '\nlast');
  expect(await metaq('produce t-bytes --key k', input)).toMatchObject({ status: 0, stdout: '', stderr: '' });
  const { status, bytes: output } = await metaq('consume t-bytes --max 5');
  expect(status).toBe(0);
  expect(output).toEqual(bytes('one\n\n订单\u001b[1m\n', [0xc5, 0xe4, 0xff], '\nlast\n'));
});

test.concurrent.each([
  ['bytes', Buffer.from('0a0361626310ff0d', 'hex'), 'holds a line feed'],
  ['text', 'two\nlines', 'holds a line feed'],
  ['ending', Buffer.from('ff0d', 'hex'), 'ends in a carriage return'],
])(
  'consume stops before a value that a line cannot hold, and commits up to it (%s)',
  async (name, value, fault) => {
    const topic = `t-unfit-${name}`;
    await producer.sendBatch(
      topic,
      ['one', 'two', value, 'last'].map((value) => ({ value, partition: '0-0' })),
    );
    for (const [flags, stdout] of [
      ['', 'one\ntwo\n'],
      [' -g g --max 4', 'one\ntwo\n'],
      [' -g g', ''],
    ]) {
      const result = await metaq(`consume ${topic}${flags}`);
      expect(result).toMatchObject({ status: 1, stdout });
      expect(result.stderr).toMatch(
        new RegExp(`^metaq: Stopped before offset 2 .*${fault}.*--json.*--raw.*\n$`),
      );
    }
    expect((await metaq(`consume ${topic} -g g --max 1 --raw`)).bytes).toEqual(Buffer.from(value));
    expect((await metaq(`consume ${topic} -g g --max 1`)).stdout).toBe('last\n');
  },
);

test.concurrent('a stop in one partition neither loses nor repeats the lines of the others', async () => {
  const sent = numbers(20_000).with(9000, 'two\nlines');
  await fill('t-unfit-many', sent);
  const first = await metaq('consume t-unfit-many -g g');
  expect(first.status).toBe(1);
  const printed = linesOf(first.stdout);
  const rest = await metaq(`consume t-unfit-many -g g --json --max ${sent.length - printed.length}`);
  expect([...printed, ...linesOf(rest.stdout).map((line) => JSON.parse(line).value)].sort()).toEqual(
    sent.sort(),
  );
});

test.concurrent('every byte survives --raw at both ends, --json and browsing', async () => {
  const bytes = Buffer.from([0xef, 0xbb, 0xbf, ...Array(256).keys(), 0x0d, 0x0a]);
  expect(await metaq('produce t-raw --raw', bytes)).toMatchObject({ status: 0, stderr: '' });
  await metaq('produce t-raw-copy --json', (await metaq('consume t-raw --json --max 1')).stdout);
  expect((await metaq('consume t-raw-copy --raw --max 1')).bytes).toEqual(bytes);
  const { messages } = JSON.parse((await metaq('topics browse t-raw --json')).stdout);
  expect(messages).toMatchObject([{ valueBase64: bytes.toString('base64') }]);
});

test.concurrent('--tags prints only the messages with one of them', async () => {
  await producer.sendBatch(
    't-tags',
    ['a', 'b', 'c'].map((tag) => ({ value: tag, tag, key: 'k' })),
  );
  expect(await metaq('consume t-tags --tags a,c --max 2')).toMatchObject({ status: 0, stdout: 'a\nc\n' });
});

test.concurrent('--max with a group commits exactly what it printed', async () => {
  const sent = numbers(30_000);
  expect((await metaq('produce t-max', sent.join('\n'))).status).toBe(0);
  const printed = [];
  for (const max of [1, 12_344, 17_655]) {
    const { status, stdout, stderr } = await metaq(`consume t-max --group g --max ${max}`);
    expect({ status, stderr, lines: linesOf(stdout).length }).toEqual({ status: 0, stderr: '', lines: max });
    printed.push(...linesOf(stdout));
  }
  expect(printed.sort()).toEqual(sent);
});

test.concurrent('--json at both ends copies values, keys, tags and headers', async () => {
  const values = [
    'text\nof two lines',
    Buffer.from([0, 255]),
    { n: [1.5, null] },
    { at: new Date(5), n: 2n ** 70n },
  ];
  const messages = values.map((value, i) => ({
    value,
    key: 'k',
    tag: 't',
    headers: { i: `${i}` },
    id: `id${i}`,
  }));
  await producer.sendBatch('t-from', messages);
  const { stdout } = await metaq('consume t-from --json --max 4');
  expect(await metaq('produce t-to --json', stdout)).toMatchObject({ status: 0, stderr: '' });

  await using consumer = await createConsumer({ zookeeper: cluster.zookeeper });
  const copies = [];
  for await (const message of consumer.messages('t-to')) if (copies.push({ ...message }) === 4) break;
  expect(copies).toMatchObject(messages);
  expect(linesOf((await metaq('consume t-to --max 4 --escape')).stdout)).toEqual([
    'text\\nof two lines',
    '\0\uFFFD',
    '{"n":[1.5,null]}',
    '{"at":"1970-01-01T00:00:00.005Z","n":"1180591620717411303424"}',
  ]);
});

test.concurrent('a bad line is reported by its number, and the others are sent', async () => {
  const lines = [
    '{"value":1}',
    'oops',
    '',
    `{"value":"${'x'.repeat(70_000)}"}`,
    '{"value":0,"key":{}}',
    '{"value":2}',
  ];
  const { status, stderr } = await metaq('produce t-bad --json --key k', lines.join('\n'));
  expect(status).toBe(1);
  expect(linesOf(stderr)).toEqual([
    expect.stringMatching(/line 2 .*not JSON/),
    expect.stringMatching(/line 4 .*65,?536/),
    expect.stringMatching(/line 5 .*key/),
    'metaq: Sent 2 messages to "t-bad", and refused 3.',
  ]);
  expect((await metaq('consume t-bad --max 2')).stdout).toBe('1\n2\n');
});

test.concurrent('produce fails without waiting for its input to end', async () => {
  for (const topic of ['unknown', 't-closed']) {
    const { child, ended } = start(`produce ${topic}`);
    child.stdin.write('one\n');
    const { status, stderr } = await ended;
    expect(status).toBe(1);
    expect(stderr).toMatch(new RegExp(`^metaq: .*"${topic}".*\n$`));
  }
});

test.concurrent('lines flow while the input is open, and a signal ends both commands', async () => {
  const reader = start('consume t-live --group g');
  const writer = start('produce t-live');
  writer.child.stdin.write('first\nunfinish');
  await reader.shows(/first\n/);
  writer.child.kill('SIGINT');
  reader.child.kill('SIGTERM');
  expect(await writer.ended).toMatchObject({ status: 1, stderr: expect.stringContaining('after line 1') });
  expect(await reader.ended).toMatchObject({ status: 0, stdout: 'first\n', stderr: '' });

  await fill('t-live', ['second']);
  expect((await metaq('consume t-live --group g --max 1')).stdout).toBe('second\n');
});

test.concurrent('when its reader has gone, consume ends quietly and commits nothing more', async () => {
  await fill('t-epipe', numbers(10));
  const { child, ended } = start('consume t-epipe --group g');
  child.stdout.destroy();
  expect(await ended).toMatchObject({ status: 0, stderr: '' });
  expect(linesOf((await metaq('consume t-epipe --group g --max 10')).stdout).sort()).toEqual(numbers(10));
});

test.concurrent('a signal in the middle of a backlog neither loses nor repeats a line', async () => {
  const sent = numbers(200_000);
  await fill('t-slow', sent);
  const { child, ended } = start('consume t-slow --group g');
  await once(child.stdout, 'data');
  child.stdout.pause();
  child.kill('SIGINT');
  child.stdout.resume();
  const first = linesOf((await ended).stdout);
  expect(first.length).toBeLessThan(sent.length);
  const rest = await metaq(`consume t-slow --group g --max ${sent.length - first.length}`);
  expect([...first, ...linesOf(rest.stdout)].sort()).toEqual(sent);
});

// util-linux's `script` gives a command a terminal.
test.runIf(spawnSync('script', ['--version']).status === 0)('a message cannot drive a terminal', async () => {
  const values = ['\u001b]0;title\u0007\u009b2J\u202e\n', Buffer.from([0x9b, 0x1b, 0x0d])];
  await producer.sendBatch(
    't-tty',
    values.map((value) => ({ value, partition: '0-0' })),
  );
  for (const flags of ['', '--json', '--raw']) {
    const line = `"$NODE" "$METAQ" consume t-tty --max 2 ${flags}`;
    const { stdout } = spawnSync('script', ['-qec', line, '/dev/null'], {
      env: { ...env, NODE: process.execPath, METAQ: COMMAND },
      encoding: 'utf8',
      timeout: 45_000,
    });
    expect(stdout).toContain('\\u001b]0;title\\u0007\\u009b2J\\u202e');
    expect(stdout).toContain(flags === '--json' ? 'mxsN' : '\\x9b\\u001b\\u000d');
  }
});

test.concurrent.each([
  ['consume t --max 0', 'whole number of at least 1'],
  ['consume t --from 2030-02-30', 'earliest, latest, or a time'],
  ['consume t --zookeeper host:99999', 'the port 99999'],
  ['prodcue t', 'Did you mean produce?'],
])('%s is refused in a sentence', async (line, message) => {
  const { status, stdout, stderr } = await metaq(line);
  expect({ status, stdout }).toEqual({ status: 1, stdout: '' });
  expect(stderr).toContain(message);
  expect(stderr).not.toMatch(/^\s+at /m);
});
