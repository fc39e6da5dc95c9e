// What a client's options cost: each against the same work without it.
import { metaq } from '../systems/metaq.ts';
import { CONSUMED, GB, HOLDS, PRODUCED, type Row } from './row.ts';
import { checksAgainst, variant } from './variants.ts';

const compression: Row = {
  name: 'compression',
  title: 'Compressed batches',
  diskBytes: 6 * GB,
  async measure(lab) {
    const broker = metaq();
    // Objects, since the plain payloads are random and would go as they are.
    const plain = variant(lab, broker, 'uncompressed objects', { shape: 'objects' });
    const lz4 = variant(lab, broker, 'lz4', { shape: 'objects', compression: 'lz4' });
    const gzip = variant(lab, broker, 'gzip', { shape: 'objects', compression: 'gzip' });
    const check = checksAgainst(plain, await lab.race([plain, lz4, gzip], PRODUCED));
    return { checks: [...check(lz4, 0.6), ...check(gzip, 0.3)] };
  },
};

const direct: Row = {
  name: 'direct',
  title: 'A producer without ZooKeeper',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq();
    const { clientAddress } = await lab.server(broker);
    const usual = variant(lab, broker, 'ZooKeeper');
    const addressed = variant(lab, broker, "the broker's address", { brokers: [clientAddress] });
    const check = checksAgainst(usual, await lab.race([usual, addressed], PRODUCED));
    return { checks: check(addressed, HOLDS, [PRODUCED]) };
  },
};

const tracing: Row = {
  name: 'tracing',
  title: 'OpenTelemetry',
  diskBytes: 4 * GB,
  async measure(lab) {
    const broker = metaq();
    const plain = variant(lab, broker, 'no OpenTelemetry');
    const idle = variant(lab, broker, "OpenTelemetry's API and no SDK", { tracing: 'api' });
    const traced = variant(lab, broker, 'a span for every send and handler', { tracing: 'sdk' });
    const figureOf = await lab.race([plain, idle, traced], PRODUCED);
    return {
      checks: checksAgainst(plain, figureOf)(idle, HOLDS),
      figures: [PRODUCED, CONSUMED].flatMap((metric) =>
        [plain, traced].map((contender) => ({
          ...figureOf(contender, metric),
          label: `${contender.label}, ${metric.reading}`,
        })),
      ),
    };
  },
};

export const clientOptionRows: Row[] = [compression, direct, tracing];
