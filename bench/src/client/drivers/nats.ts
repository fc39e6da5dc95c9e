import { AckPolicy, jetstream, jetstreamManager, StorageType } from '@nats-io/jetstream';
import { connect as connectToNats } from '@nats-io/transport-node';
import type { Connect } from '../driver.ts';

export const connect: Connect = async (address) => {
  // Without stack traces for each request, the client is several times faster.
  const connection = await connectToNats({ servers: address, noAsyncTraces: true });
  const client = jetstream(connection, { timeout: 30_000 });
  const manager = await jetstreamManager(connection);

  return {
    async sender(name) {
      await manager.streams.add({ name, subjects: [name], storage: StorageType.File });
      return (values) => client.publish(name, values[0]);
    },

    async subscribe(stream, arrivals, { batch }) {
      const { name } = await manager.consumers.add(stream, { ack_policy: AckPolicy.None });
      const consumer = await client.consumers.get(stream, name);
      const messages = await consumer.consume({
        max_messages: batch,
        callback: ({ data }) => void arrivals.take(Buffer.from(data.buffer, data.byteOffset, data.length)),
      });
      return () => messages.stop();
    },

    stored: async (stream) => (await manager.streams.info(stream)).state.messages,
  };
};
