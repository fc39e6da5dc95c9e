import { Redis } from 'ioredis';
import { keyedJsonOf } from '../documents.ts';
import type { Connect } from '../driver.ts';

export const connect: Connect = async (address, { shape, coalesce = false }) => {
  const redis = new Redis(`redis://${address}`, { enableAutoPipelining: coalesce });

  return {
    async sender(stream) {
      if (shape === 'documents') {
        return ([payload]) => {
          const { key, value } = keyedJsonOf(payload as Buffer);
          return redis.xadd(stream, '*', 'k', key, 'v', value);
        };
      }
      return async (values) => {
        if (values.length === 1) return redis.xadd(stream, '*', 'v', values[0] as Buffer);
        const pipeline = redis.pipeline();
        for (const value of values) pipeline.xadd(stream, '*', 'v', value);
        for (const [error] of (await pipeline.exec()) ?? []) if (error) throw error;
      };
    },

    // XREAD spares Redis the bookkeeping of a group, and the acknowledgements.
    async subscribe(stream, arrivals, { batch }) {
      const reader = redis.duplicate();
      await reader.ping();
      let stopped = false;
      const read = async (): Promise<void> => {
        for (let after = '0'; !stopped; ) {
          const reply = await reader.xreadBuffer('COUNT', batch, 'BLOCK', 0, 'STREAMS', stream, after);
          const entries = reply?.[0]?.[1] ?? [];
          for (const [, fields] of entries) arrivals.take(fields[1]);
          after = entries.at(-1)?.[0].toString() ?? after;
        }
      };
      read().catch((error) => {
        if (!stopped) throw error;
      });
      return () => {
        stopped = true;
        reader.disconnect();
      };
    },

    stored: (stream) => redis.xlen(stream),
  };
};
