/** The parsers that need no broker: server.ini, the registry's nodes, JSON lines and packed values. */
import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { checkStartable, describeConfig, loadConfig } from '@metaq/broker/config';
import { packValue, RecordDraft } from '@metaq/common/records';
import { codecs } from '@metaq/common/zookeeper';
import { messageOfLine } from '../../../packages/cli/src/pipe/json-lines.ts';
import { mutateBytes, mutateJson, mutateText } from '../mutate.ts';
import { sampleValue } from '../samples.ts';
import { outcomeOf, type Round } from '../target.ts';

const INI = `[system]
brokerId=0
replicaId=1
replicas=3
numPartitions=2 ; on each broker
serverPort=8123
hostName=broker.example.com
trustedNetwork=true
dataPath="./data"
maxSegmentSize=1024*1024*1024
maxMessageSize=4MiB
deletePolicy=archive,168,true
deleteWhen=0 0 6,18 * * ?
unflushThreshold=0
[zookeeper]
zk.zkConnect=a:2181,[::1]:2182/root
zk.zkSessionTimeoutMs=6000
[topic=orders]
retentionBytes=10GiB
group.audit=com.shop.Filter
[topic=logs.*]
deletePolicy=delete,90s
`;

const address = { host: 'h', port: 1, httpPort: 2, storageId: 's' };
const keys = {
  hash: 'crc32',
  base: { generation: 1, runs: [['0-0', 16_384]] },
  generations: [{ partitions: ['0-0', '1-0'], seals: { '0-0': 5 } }],
};
const NODES = {
  cluster: { version: 1, id: 'c' },
  broker: { ...address, replicaId: 0, epoch: 1, inSync: 2 },
  replicaSet: {
    epoch: 1,
    leader: 's',
    inSync: ['s'],
    losses: 0,
    members: { 0: { ...address, hasJoined: true } },
  },
  topic: { id: 1, brokers: { 0: { readable: 2, writable: 1 } }, keys },
  drain: { isDone: false, waitingFor: ['a'] },
  member: { topics: ['t'], strategy: 'range', tags: [['t', ['a']]] },
  start: { at: 5, offsets: { 0: [1, null] } },
  transaction: {
    ...{ id: 'a', state: 'open', beganMs: 1, timeoutMs: 2, keepMs: 3 },
    ...{ brokers: [0], withdrawn: [1], messages: 4 },
  },
  attempts: { offset: 1, pace: 'single', until: 5, attempts: 2, isRunning: true },
  redrive: { runs: [{ topic: 't', topicId: 1, partition: '0-0', start: 0, end: 5 }] },
  redriven: { '1/0-0': 3 },
  partitionCount: 4,
  offset: 1200,
};

const LINE = { key: 'k', tag: 't', id: 'i', headers: { a: 'b' }, value: { items: [1, 2.5, 'x', null] } };

export async function fuzzSettings({ random, count, defer }: Round) {
  const folder = await mkdtemp(join(tmpdir(), 'metaq-fuzz-'));
  defer(() => rm(folder, { recursive: true }));
  const file = join(folder, 'server.ini');
  for (let left = 200; left > 0; left--) {
    await writeFile(
      file,
      random.chance(0.8) ? mutateText(random, INI) : mutateBytes(random, Buffer.from(INI)),
    );
    const check = async () => {
      const config = await loadConfig(file);
      describeConfig(config);
      checkStartable(config);
    };
    count(await outcomeOf(check));
  }
}

export async function fuzzNodes({ random, count }: Round) {
  for (let left = 1000; left > 0; left--) {
    const [name, node] = random.pick(Object.entries(NODES));
    const { encode, decode } = codecs[name];
    const check = () => {
      const text = encode(decode(mutateJson(random, node), '/node'));
      assert.equal(encode(decode(text, '/node')), text, 'A node changes each time that it is rewritten.');
    };
    count(await outcomeOf(check));
  }
}

export async function fuzzLines({ random, count }: Round) {
  for (let left = 1000; left > 0; left--) {
    const packed = mutateBytes(random, packValue(sampleValue(random))).toString('base64');
    const line = random.pick([
      () => mutateJson(random, LINE),
      () => mutateJson(random, { valueBase64: 'AAECAw==' }),
      () => JSON.stringify({ value: 1, valuePacked: packed }),
    ])();
    const check = () => {
      const { value, ...fields } = messageOfLine(line);
      return new RecordDraft(value, fields);
    };
    count(await outcomeOf(check));
  }
}
