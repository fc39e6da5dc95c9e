import rabbit from 'rabbitmq-stream-js-client';
import { Connection } from 'rabbitmq-stream-js-client/dist/connection.js';
import { creditsOnChunkReceived } from 'rabbitmq-stream-js-client/dist/consumer_credit_policy.js';
import { until } from '../../lab/until.ts';
import type { Connect } from '../driver.ts';

// RabbitMQ 3.10, which Debian 12 ships, hangs up on this exchange. Nothing used here depends on it.
Object.assign(Connection.prototype, { exchangeCommandVersions: async () => true });

const CHUNKS_AHEAD = 10;
/** The default, 100, overflows a frame of 1 MiB when messages have 16 KiB. */
const MESSAGES_A_FRAME = 60;

export const connect: Connect = async (address, { replicas = 1 }) => {
  const { hostname, port } = new URL(`tcp://${address}`);
  const client = await rabbit.connect({
    hostname,
    port: Number(port),
    username: 'guest',
    password: 'guest',
    vhost: '/',
  });

  return {
    async sender(stream, { batch }) {
      await client.createStream({ stream });
      await until(`${replicas} copies of the stream`, async () => {
        const [found] = await client.queryMetadata({ streams: [stream] });
        return 1 + (found?.replicas?.length ?? 0) === replicas;
      });
      const publisher = await client.declarePublisher({ stream, maxChunkLength: MESSAGES_A_FRAME });
      // One confirmation comes for each message or sub-entry batch, in the order of sending.
      const waiting: { resolve: () => void; reject: (error: Error) => void }[] = [];
      publisher.on('publish_confirm', (code, ids) => {
        for (const { resolve, reject } of waiting.splice(0, ids.length)) {
          if (code === null) resolve();
          else reject(new Error(`RabbitMQ refused a message with code ${code}.`));
        }
      });
      return (values) =>
        new Promise<void>((resolve, reject) => {
          waiting.push({ resolve, reject });
          if (batch === 1) publisher.send(values[0] as Buffer).catch(reject);
          else publisher.sendSubEntries(values.map((content) => ({ content }))).catch(reject);
        });
    },

    async subscribe(stream, arrivals) {
      const consumer = await client.declareConsumer(
        { stream, offset: rabbit.Offset.first(), creditPolicy: creditsOnChunkReceived(CHUNKS_AHEAD, 1) },
        (message) => void arrivals.take(message.content),
      );
      return () => client.closeConsumer(consumer.extendedId);
    },

    // RabbitMQ 3.10 tells no stream's length, but it is the offset of one more message.
    async stored(stream) {
      let offset: bigint | undefined;
      await client.declareConsumer({ stream, offset: rabbit.Offset.next() }, (message) => {
        offset = message.offset;
      });
      await (await client.declarePublisher({ stream })).send(Buffer.from('end'));
      await until('the last message', () => offset !== undefined);
      return Number(offset);
    },
  };
};
