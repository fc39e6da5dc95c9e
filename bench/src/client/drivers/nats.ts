import { AckPolicy, jetstream, jetstreamManager, StorageType } from '@nats-io/jetstream';
import { connect as connectToNats, type NatsConnection } from '@nats-io/transport-node';
import type { Connect } from '../driver.ts';

/** Without stack traces for each request, the client is several times faster. */
function open(address: string): Promise<NatsConnection> {
  return connectToNats({ servers: address, noAsyncTraces: true });
}

export const connect: Connect = async (address, { replicas = 1 }) => {
  const connection = await open(address);
  const client = jetstream(connection, { timeout: 30_000 });
  const manager = await jetstreamManager(connection);

  return {
    async sender(name) {
      const config = { name, subjects: [name], storage: StorageType.File, num_replicas: replicas };
      const { cluster } = await manager.streams.add(config);
      // Straight to the stream's leader, which is named for its port.
      const writer =
        replicas > 1
          ? jetstream(await open(address.replace(/\d+$/, `${cluster?.leader}`)), { timeout: 30_000 })
          : client;
      return (values) => writer.publish(name, values[0]);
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
