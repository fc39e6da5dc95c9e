/** Sends the same requests to Apache Kafka and to metaq. docs/kafka.md must list every difference in the replies. */
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ADVERTISED_APIS } from '../../packages/broker/src/protocols/kafka/request-dispatcher.ts';
import { startKafka } from '../support/apache-kafka.ts';
import { PASSWORD, securedBroker } from '../support/secured-broker.ts';
import { differences, listedDifferences } from './differential/compare.ts';
import { Conversation } from './differential/conversation.ts';
import { DATA_SCRIPTS } from './differential/data-scripts.ts';
import { GROUP_SCRIPTS } from './differential/group-scripts.ts';
import { layoutOf, referenceApis } from './differential/schemas.ts';
import { TOPIC_SCRIPTS } from './differential/topic-scripts.ts';

const seed = Number(process.env.SEED ?? 1);
const SCRIPTS = { ...DATA_SCRIPTS, ...TOPIC_SCRIPTS, ...GROUP_SCRIPTS };
const KAFKA_SETTINGS = {
  'listener.security.protocol.map': 'CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT',
  'sasl.enabled.mechanisms': 'PLAIN',
  'sasl.mechanism.inter.broker.protocol': 'PLAIN',
  'listener.name.client.plain.sasl.jaas.config': `org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="${PASSWORD}" user_admin="${PASSWORD}";`,
};

const listed = listedDifferences();
const unmet = new Set(listed);
const compared = new Set();
const cleanUps = [];
let apis: Awaited<ReturnType<typeof referenceApis>>;
let ports: number[];

beforeAll(async () => {
  apis = await referenceApis(ADVERTISED_APIS.map(({ name }) => name));
  // Each API is narrowed to the versions that both servers speak. Kafka 4 has dropped the oldest ones of some.
  for (const { name, versions } of ADVERTISED_APIS) {
    const [first, last] = apis[name].versions;
    expect(versions[1], name).toBeLessThanOrEqual(last);
    apis[name].versions = [Math.max(first, versions[0]), versions[1]];
  }
  const kafka = await startKafka({ settings: KAFKA_SETTINGS });
  cleanUps.push(kafka.close);
  const onTestFinished = (cleanUp) => cleanUps.unshift(cleanUp);
  const { broker } = await securedBroker({ onTestFinished }, { users: { admin: { admin: true } } });
  ports = [kafka.ports[0], broker.kafkaPort];
  for (const port of ports) {
    const talk = new Conversation({ apis, api: 'ApiVersions', version: 0, port, seed });
    const isReady = ({ errorCode }) => errorCode === 0;
    await talk.until('FindCoordinator', { key: 'first' }, isReady, 0);
    await talk.until('OffsetFetch', { groupId: 'first', topics: null }, isReady, 2);
    talk.close();
  }
}, 600_000);

afterAll(async () => {
  for (const cleanUp of cleanUps) await cleanUp();
});

function versionsOf(api: string) {
  const [first, last] = apis[api].versions;
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

async function repliesOf(api: string, version: number, port: number) {
  const talk = new Conversation({ apis, api, version, port, seed });
  await SCRIPTS[api](talk).finally(() => talk.close());
  return talk.replies;
}

test.for(ADVERTISED_APIS)("the tables of $name have the layout of Kafka's schemas", (ours) => {
  const layouts = ({ key, flexibleSince, request, response }) =>
    versionsOf(ours.name).map((version) => ({
      ...{ key, version, isFlexible: version >= flexibleSince },
      ...{ request: layoutOf(request, version, true), response: layoutOf(response, version, false) },
    }));
  expect(layouts(ours)).toEqual(layouts(apis[ours.name]));
});

test.for(ADVERTISED_APIS)(
  `$name differs from Kafka only as the manual says (SEED=${seed})`,
  async ({ name }) => {
    const unlisted = {};
    const compare = async (version) => {
      const [kafka, ours] = await Promise.all(ports.map((port) => repliesOf(name, version, port)));
      expect(ours.map(({ when }) => when)).toEqual(kafka.map(({ when }) => when));
      for (const [at, { when, reply }] of kafka.entries()) {
        for (const [field, ...values] of differences(reply, ours[at].reply)) {
          const rows = listed.filter(({ covers }) => covers(name, when, field));
          for (const row of rows) unmet.delete(row);
          if (rows.length > 0) continue;
          const [theirs, own] = values.map((value) => `${JSON.stringify(value)}`.slice(0, 100));
          const text = `${when}: ${field} is ${theirs} in Kafka and ${own} here`;
          unlisted[text] = new Set(unlisted[text]).add(version);
        }
      }
    };
    await Promise.all(versionsOf(name).map(compare));
    compared.add(name);
    const lines = Object.entries(unlisted).map(([text, versions]) => `${text}, in versions ${[...versions]}`);
    expect(lines.sort()).toEqual([]);
  },
);

test('the manual lists no difference that has gone', ({ skip }) => {
  skip(compared.size < ADVERTISED_APIS.length, 'Some APIs were not compared.');
  expect([...unmet].map(({ row }) => row)).toEqual([]);
});
