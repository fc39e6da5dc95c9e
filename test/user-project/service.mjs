// A service to be bundled or traced. It sends by each codec, and prints what comes back.
import { createConsumer, createProducer, fileOffsetStore } from 'metaq';

async function main(topic) {
  const options = { sessionTimeoutMs: 20_000 };
  const codecs = ['none', 'lz4', 'gzip'];
  for (const compression of codecs) {
    const producer = await createProducer({ ...options, compression });
    await producer.send(topic, { compression, padding: 'x'.repeat(1000) }, { key: 'k' });
    await producer.close();
  }
  const consumer = await createConsumer({
    ...options,
    group: topic,
    offsetStore: fileOffsetStore(`${topic}.json`),
  });
  const got = [];
  await new Promise((resolve, reject) => {
    consumer
      .subscribe(topic, ({ value }) => got.push(value.compression) === codecs.length && resolve())
      .catch(reject);
  });
  await consumer.close();
  console.log(...got);
}

main(process.argv[2]);
