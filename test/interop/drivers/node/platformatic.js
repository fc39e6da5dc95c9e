// Drives @platformatic/kafka. test/interop/driver.ts describes the commands.
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Admin, Consumer, Producer, stringDeserializers, stringSerializers } from '@platformatic/kafka';

const { env } = process;
const topic = env.TOPIC;
const connection = {
  clientId: 'driver',
  bootstrapBrokers: env.BOOTSTRAP.split(','),
  ...(env.CA_FILE && {
    tls: { ca: readFileSync(env.CA_FILE) },
    sasl: { mechanism: 'PLAIN', username: env.LOGIN, password: env.PASSWORD },
  }),
};

async function create() {
  const admin = new Admin(connection);
  await admin.createTopics({ topics: [topic], partitions: Number(env.PARTITIONS) });
  await admin.close();
}

async function produce() {
  const producer = new Producer({ ...connection, serializers: stringSerializers, compression: env.CODEC });
  for await (const line of createInterface(process.stdin)) {
    const fields = line.split(' ').map((message) => message.split(','));
    const messages = fields.map(([key, value, trace]) => ({ topic, key, value, headers: { trace } }));
    await producer.send({ messages });
    console.log('sent');
  }
  await producer.close();
}

async function consume() {
  const consumer = new Consumer({
    ...connection,
    groupId: topic,
    deserializers: stringDeserializers,
    // At a close, its automatic commit leaves out what was fetched during the commit before, so those messages repeat.
    autocommit: false,
    ...(env.INSTANCE_ID && { groupInstanceId: env.INSTANCE_ID }),
    ...(env.GROUP_PROTOCOL && { groupProtocol: env.GROUP_PROTOCOL }),
    ...(env.COOPERATIVE && { protocols: [{ name: 'cooperative-sticky', version: 3 }] }),
  });
  // This client has no event for a revocation, so they are worked out at each join.
  let owned = new Set();
  consumer.on('consumer:group:join', () => {
    const assigned = new Set(consumer.assignments?.flatMap(({ partitions }) => partitions));
    const kept = env.COOPERATIVE ? owned.intersection(assigned) : new Set();
    for (const partition of owned.difference(kept)) console.log(`revoked ${partition}`);
    for (const partition of assigned.difference(kept)) console.log(`assigned ${partition}`);
    owned = assigned;
  });
  const stream = await consumer.consume({ topics: [topic], mode: 'committed', fallbackMode: 'earliest' });
  stream.on('data', async (message) => {
    const { partition, offset, key, value, headers } = message;
    await message.commit();
    console.log(`message ${partition} ${offset} ${key},${value},${headers.get('trace')}`);
  });
  await process.stdin.toArray();
  await stream.close();
  // Unlike other clients, this one would leave the group even as a static member.
  if (env.INSTANCE_ID) process.exit();
  await consumer.close();
}

async function transact() {
  const options = { ...connection, serializers: stringSerializers, idempotent: true, transactionalId: topic };
  const producer = new Producer(options);
  const transaction = await producer.beginTransaction();
  await transaction.send({ messages: [{ topic, value: 'value' }] });
  await transaction.commit();
  await producer.close();
}

await { create, produce, consume, transact }[process.argv[2]]();
