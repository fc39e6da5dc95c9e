import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import fc from 'fast-check';
import { afterAll, describe, expect, test } from 'vitest';
import {
  bindHost,
  checkStartable,
  connectString,
  declaredTopics,
  defaultTopicSettings,
  describeConfig,
  formatIni,
  loadConfig,
  topicSettings,
} from './index.ts';

const folder = mkdtempSync(join(tmpdir(), 'metaq-config-'));
const file = join(folder, 'server.ini');
afterAll(() => rmSync(folder, { recursive: true }));

const HEAD = '[system]\nbrokerId=1\n';
const GBK = Buffer.from('c5e4d6c3', 'hex');
const bytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));

function load(content, overrides?) {
  writeFileSync(file, content);
  return loadConfig(file, overrides);
}

const refusal = (message) => ({ code: 'INVALID_CONFIG', message: expect.stringContaining(message) });

describe('a server.ini', () => {
  test('needs only a broker id', async () => {
    const config = await load(`${HEAD}[topic=invoices]`);
    expect(config.system).toMatchObject({
      serverPort: undefined,
      bindAddress: undefined,
      hostName: undefined,
    });
    expect(describeConfig(config)).toMatchObject({
      system: {
        brokerId: 1,
        replicaId: 0,
        serverPort: 8123,
        dashboardHttpPort: 8120,
        bindAddress: '127.0.0.1',
        maxSegmentSize: 2 ** 30,
        maxTransferSize: 2 ** 20,
        maxMessageSize: 2 ** 22,
      },
      zookeeper: { 'zk.zkConnect': 'localhost:2181', 'zk.zkRoot': '/', 'zk.zkSessionTimeoutMs': 6000 },
      topics: { invoices: { numPartitions: 1, deletePolicy: 'delete,168', dataPath: resolve('data') } },
      ignored: [],
    });
  });

  test('of the Java MetaQ is read as it is', async () => {
    const config = await load(
      bytes(
        '#',
        GBK,
        `\n${HEAD}numPartitions=3 ;`,
        GBK,
        '\nhostName=\nunflushInterval=10000\nmaxSegmentSize=64*1024*1024\ndeletePolicy=archive,48,true\n',
        'deleteWhen=0 0 4 ? * 6#3\n[slave]\nslaveId=-1\n',
        '[topic=pay.done]\nstat=true\nunflushInterval=1\ndeletePolicy=\ngroup.Audit=com.example.Filter\n',
        '[topic=x#y;z]\nacceptSubscribe=FALSE\nnumPartitions=5\n',
      ),
    );
    expect(config.system).toMatchObject({
      replicaId: 0,
      maxSegmentSize: 2 ** 26,
      deleteWhen: '0 0 4 ? * 6#3',
    });
    expect(config.ignored).toEqual(['unflushInterval', 'stat']);
    expect(topicSettings(config, 'pay.done')).toMatchObject({
      numPartitions: 3,
      deletePolicy: { action: 'archive', ageMs: 48 * 3_600_000, compress: true },
      refusedGroups: new Map([['Audit', 'com.example.Filter']]),
    });
    expect(topicSettings(config, 'x#y;z')).toMatchObject({ numPartitions: 5, acceptSubscribe: false });
  });

  const clean = `${HEAD}dataPath=/var/my data\n[zookeeper]\nzk.zkConnect=a:1,b:2181\nzk.zkRoot=/mq\n[topic=发票]\n`;
  test.each([
    ['a byte-order mark and CRLF', `\uFEFF${clean.replaceAll('\n', '\r\n')}`],
    ['CR alone', clean.replaceAll('\n', '\r')],
    ['spaces of any kind', clean.replaceAll('=', '\u00a0= ').replaceAll('\n', ' \n\t').replace(',', ', ')],
    ['capitals', clean.replace(/^\[?[a-z.]+/gim, (key) => key.toUpperCase())],
    ['comments after values', clean.replaceAll('\n', ' ; a note = [1]\n')],
    ['quotes', clean.replace(/=(.*?)(\]?)$/gm, '="$1"$2 # a note')],
    ['colons', clean.replace(/^([\w.]+)=/gm, '$1: ')],
    ['a root after the hosts', clean.replace(':2181\nzk.zkRoot=/mq', '/mq/')],
    ['a root with no leading slash', clean.replace('/mq', 'mq/')],
    ['a section in two parts', clean.replace('dataPath', '[zookeeper]\n[system]\ndataPath')],
  ])('with %s is read like a clean file', async (_, content) => {
    const expected = describeConfig(await load(clean));
    const config = await load(content);
    expect(describeConfig(config)).toEqual(expected);
    expect(connectString(config)).toBe('a:1,b:2181/mq');
  });

  test.each([
    ['maxSegmentSize=1.5 GiB', 1.5 * 2 ** 30],
    ['maxSegmentSize=4k', 4096],
    ['maxSegmentSize=2 * 8MB', 2 ** 24],
    ['deletePolicy=Delete, 90s', { action: 'delete', ageMs: 90_000, compress: false }],
    ['deletePolicy=archive,7*24', { action: 'archive', ageMs: 604_800_000, compress: false }],
    ['trustedNetwork=yes', true],
    ['serverPort=0', 0],
    ['kafkaPort=Off', undefined],
    ['hostName=[::1]', '::1'],
    ['dataPath="/disk #2"', '/disk #2'],
    ['dataPath=~/mq', join(homedir(), 'mq')],
  ])('may contain %s', async (line, value) => {
    expect((await load(HEAD + line)).system[line.split('=')[0]]).toEqual(value);
  });

  test.each([
    ['serverPrt=1', 3, '[system] has no key "serverPrt". Did you mean serverPort?'],
    ['zk.zkRoot=/a', 3, '[system] has no key "zk.zkRoot". It belongs in [zookeeper].'],
    [
      'advertised.listeners=PLAINTEXT://mq:9092',
      3,
      `[system] has no key "advertised.listeners". Kafka's advertised.listeners corresponds to hostName and advertisedKafkaPort`,
    ],
    [
      '[topic=a]\nretention.ms=1000',
      4,
      `[topic=NAME] has no key "retention.ms". Kafka's retention.ms corresponds to deletePolicy`,
    ],
    ['__proto__=1', 3, '[system] has no key "__proto__"'],
    ['BROKERID=2', 3, `"brokerId" is given twice. The first is at ${file}, line 2.`],
    ['[topic=a]\nacceptPublish=\n[topic=a]\nacceptPublish=true', 6, '"acceptPublish" is given twice'],
    [
      'maxBytesPerSecond=1',
      3,
      '[system] has no key "maxBytesPerSecond". docs/configuration.md lists the keys.',
    ],
    ['[quotas]', 3, 'there is no section "quotas". There are [system], '],
    ['[zookeper]', 3, 'there is no section "zookeper". Did you mean [zookeeper]?'],
    ['[topic orders]', 3, 'there is no section "topic orders". Did you mean [topic=NAME]?'],
    ['[topic]', 3, 'this section is written [topic=NAME]'],
    ['[topic=]', 3, 'The topic name is empty'],
    ['[topic=a', 3, 'a heading must be alone on its line'],
    ['numPartitions', 3, 'expected key=value'],
    ['numPartitions=0', 3, 'numPartitions must be a whole number from 1 to 10000, not "0"'],
    ['numPartitions=1.000', 3, 'numPartitions must be a whole number'],
    ['numPartitions=\u001b[2J', 3, 'numPartitions must be a whole number from 1 to 10000, not "\\u001b[2J"'],
    ['maxSegmentSize=17GB', 3, 'maxSegmentSize must be a size from 4 KiB to 16 GiB'],
    ['maxSegmentSize=8192.000', 3, 'maxSegmentSize must be a size'],
    ['maxSegmentSize=1,5GB', 3, 'maxSegmentSize must be a size'],
    ['acceptPublish=maybe', 3, 'acceptPublish must be true or false'],
    ['deletePolicy=delete,0', 3, 'deletePolicy must be delete,AGE'],
    ['deletePolicy=delete,1,5', 3, 'deletePolicy must be delete,AGE'],
    ['deletePolicy=delete,500ms', 3, 'deletePolicy must be delete,AGE'],
    ['deleteWhen=0 6 * * *', 3, 'deleteWhen must be a Quartz cron line'],
    ['hostName=broker:8123', 3, 'hostName must be a host name or an IP address'],
    ['dataPath="/a', 3, 'the value opens a quote'],
    ['serverPort=9000\ndashboardHttpPort=9000', 4, 'serverPort and dashboardHttpPort are both 9000'],
    ['kafkaPort=9000\nserverPort=9000', 3, 'serverPort and kafkaPort are both 9000'],
    ['advertisedKafkaPort=9000', 3, 'advertisedKafkaPort has no effect without kafkaPort'],
    ['replicaId=3\n[slave]\nslaveId=0', 3, 'replicaId is 3, but slaveId=0 means 1'],
    ['[zookeeper]\nzk.zkConnect=a:70000', 4, 'zk.zkConnect'],
    ['[zookeeper]\nzk.zkRoot=/a/../b', 4, 'zk.zkRoot must be a path that ZooKeeper allows'],
    ['[user=app]\nadmin=true', 3, 'a user needs one of passwordHash and passwordFile'],
    [bytes('[topic=', GBK, ']'), 3, 'this line is not UTF-8'],
    [bytes('dataPath=/', GBK), 3, 'this line is not UTF-8'],
  ])('with %j is refused at line %i', async (rest, line, message) => {
    await expect(load(bytes(HEAD, rest))).rejects.toMatchObject(refusal(`${file}, line ${line}: ${message}`));
  });

  test('that is empty, missing, UTF-16 or past a limit is refused', async () => {
    await expect(load('')).rejects.toMatchObject(refusal('brokerId is required'));
    await expect(loadConfig(`${file}.old`)).rejects.toMatchObject(refusal('no such file'));
    await expect(load(Buffer.from(`\uFEFF${HEAD}`, 'utf16le'))).rejects.toMatchObject(refusal('as UTF-8'));
    await expect(load(Buffer.alloc(17 * 2 ** 20, ';'))).rejects.toMatchObject(refusal('16 MiB'));
    await expect(load(`${HEAD}numPartitions=6000\n[topic=a]\n[topic=b]`)).rejects.toMatchObject(
      refusal('12000'),
    );
  });

  test('of any text is read or refused, and never crashes the reader', async () => {
    const word = fc.constantFrom(
      ...'[ ] = \n \n topic system user * , ; " 7 d deletePolicy deleteWhen'.split(' '),
    );
    await fc.assert(
      fc.asyncProperty(
        fc.array(fc.oneof(word, word, fc.string({ unit: 'binary', maxLength: 2 }))),
        async (parts) => {
          const outcome = await load(HEAD + parts.join('')).catch((error) => error);
          expect(outcome.code ?? outcome.system?.brokerId).toBeOneOf(['INVALID_CONFIG', 1]);
        },
      ),
      { seed: 1, numRuns: 300 },
    );
  });
});

test('overrides replace the file, and topics inherit them', async () => {
  const config = await load(`${HEAD}serverPort=9000\n[topic=a]`, {
    BrokerId: 7,
    serverPort: '',
    'system.numPartitions': '2*3',
    'zk.zkRoot': '/r',
    'topic.pay.done.acceptPublish': false,
  });
  expect(config.system).toMatchObject({ brokerId: 7, serverPort: undefined });
  expect(config.zookeeper['zk.zkRoot']).toBe('/r');
  expect(topicSettings(config, 'a').numPartitions).toBe(6);
  expect(topicSettings(config, 'pay.done').acceptPublish).toBe(false);
  await expect(load(HEAD, { brokerID2: 1 })).rejects.toMatchObject(refusal('The override "brokerID2"'));
});

test('an object is checked like a file, and what is printed can be read back', async () => {
  const printed = describeConfig(
    await load(
      `${HEAD}deletePolicy=archive,1.5s,true\n[topic=__proto__]\ngroup.g=a.B\n[topic=b*]\nretentionBytes=1GB`,
    ),
  );
  expect(Object.keys(printed.topics)).toEqual(['__proto__', 'b*']);
  expect(describeConfig(await loadConfig(JSON.parse(JSON.stringify(printed))))).toEqual(printed);

  await expect(loadConfig({ system: { brokerId: 1.5 } })).rejects.toMatchObject(refusal('brokerId must be'));
  await expect(loadConfig({ system: { brokerId: {} } })).rejects.toMatchObject(refusal('must be a string'));
  await expect(loadConfig({ sistem: {} })).rejects.toMatchObject(refusal('Did you mean [system]?'));
  await expect(loadConfig(undefined)).rejects.toMatchObject(refusal('plain object'));
});

test('secrets are neither printed nor repeated in a refusal', async () => {
  const config = await load(
    `${HEAD}[zookeeper]\nzk.zkAuth=mq:s3cret\n[user=app]\npasswordHash=s3cret\npublish=a, b*`,
  );
  expect(config.users.get('app')).toMatchObject({
    passwordHash: 's3cret',
    publish: ['a', 'b*'],
    admin: false,
  });
  expect(JSON.stringify(describeConfig(config))).not.toContain('s3cret');
  for (const line of ['zk.zkAuth=s3cret', 'zk.zkAuth s3cret']) {
    await expect(load(`${HEAD}[zookeeper]\n${line}`)).rejects.toThrow(/^(?!.*s3cret).*line 4/);
  }
});

test('a topic takes its own section, or else the most specific pattern', async () => {
  const sections = ['*s', 'log-*', 'log-*-eu', 'log-a-eu'].map(
    (name, i) => `[topic=${name}]\nnumPartitions=${i + 2}\n`,
  );
  const config = await load(HEAD + sections.join(''));
  const partitions = (name) => topicSettings(config, name)?.numPartitions;
  expect(['bills', 'log-bills', 'log-b-eu', 'log-a-eu', 'other'].map(partitions)).toEqual([
    2,
    3,
    4,
    5,
    undefined,
  ]);
  expect(declaredTopics(config)).toEqual(['log-a-eu']);
  expect(defaultTopicSettings(config).numPartitions).toBe(1);
});

describe('a broker', () => {
  const [TLS, USER, ACLS] = [
    '[tls]\ncertFile=a\n',
    '[user=app]\npasswordFile=p\n',
    '[zookeeper]\nzk.zkAuth=a:b\n',
  ];

  test.each([
    [`bindAddress=0.0.0.0\n${USER}${ACLS}`, 'Secure it with [tls],'],
    [`bindAddress=0.0.0.0\n${TLS}${ACLS}`, 'Secure it with [user=NAME],'],
    [`bindAddress=0.0.0.0\n${TLS}${USER}`, 'Secure it with zk.zkAuth,'],
    ['[zookeeper]\nzk.zkClientAuth=a:b', 'without zk.zkAuth'],
    ['kafkaPort=auto\nreplicaId=1000', 'a replicaId up to 999'],
    ['bindAddress=0.0.0.0', 'trustedNetwork=true'],
    ['bindAddress=::', 'trustedNetwork=true'],
    ['bindAddress=127.example.com', 'trustedNetwork=true'],
  ])('does not start with %j', async (rest, message) => {
    const config = await load(HEAD + rest);
    expect(() => checkStartable(config)).toThrow(message);
  });

  test.each([
    ['', '127.0.0.1'],
    ['bindAddress=::1', '::1'],
    ['replicas=1\nminInSync=1\n[tls]\ncertFile=', '127.0.0.1'],
    ['trustedNetwork=true', '0.0.0.0'],
    [TLS + USER, '127.0.0.1'],
    [TLS + USER + ACLS, '0.0.0.0'],
    [`${TLS}${USER}[zookeeper]\nzk.zkEnable=false`, '0.0.0.0'],
  ])('starts with %j, on %s', async (rest, host) => {
    const config = await load(HEAD + rest);
    checkStartable(config);
    expect(bindHost(config)).toBe(host);
  });
});

test('the shipped file takes any topic and sets no ports', async () => {
  const config = await loadConfig('conf/server.ini');
  checkStartable(config);
  expect(topicSettings(config, 'anything')).toBeDefined();
  expect(config.system).toMatchObject({ serverPort: undefined, dashboardHttpPort: undefined });
});

test('settings written as a file read back the same', async () => {
  const object = {
    system: { brokerId: 4, dataPath: '/a #1' },
    topics: { '"q"': {}, 'b]': { numPartitions: 2 } },
  };
  const printed = describeConfig(await loadConfig(object));
  expect(describeConfig(await load(formatIni(printed)))).toEqual(printed);
});

test('zk.zkRoot is appended to a root that is written after the hosts in zk.zkConnect', async () => {
  const config = await load(`${HEAD}[zookeeper]\nzk.zkConnect=[::1]/shared\nzk.zkRoot=mq`);
  expect(connectString(config)).toBe('[::1]:2181/shared/mq');
});

describe('in the security settings,', () => {
  test.each([
    '[zookeeper]\nzk.zkAuth: brokers:SECRET==',
    '[zookeeper]\nzk.zkAuth brokers:SECRET=x',
    '[zookeeper]\nzk.zkAuth=\nbrokers:SECRET=',
    '[user=a]\npasswordFile=\nSECRET==',
    '[tls]\nkeyFile=-----BEGIN PRIVATE KEY-----\nSECRET+a/b=',
  ])('%j is refused without repeating its secret', async (text) => {
    const error = await load(HEAD + text).catch((thrown) => thrown);
    expect(error).toMatchObject(refusal('has no such key'));
    expect(error.message).not.toContain('SECRET');
  });

  test.each(['"a", "b"', "a, 'b'", '["a","b"]', 'a，b'])(
    'the list %s is refused, and not read as names with quotes or commas in them',
    (list) =>
      expect(load(`${HEAD}[user=a]\npasswordFile=p\ngroups=${list}`)).rejects.toMatchObject(
        refusal('line 5: groups must have plain commas'),
      ),
  );

  test('a user name that HTTP Basic authentication cannot carry is refused', () =>
    expect(load(`${HEAD}[user=a:b]\npasswordFile=p`)).rejects.toMatchObject(refusal('over HTTP')));
});
