/** Puts a Kafka producer's batch behind our header, and takes a Kafka batch out again. Neither reads the records. */
import { randomInt } from 'node:crypto';
import { MetaqError } from '../protocol/errors.ts';
import { type Allocate, type Batch, type BatchFields, encodeBatch, MAX_FIRST_NUMBER } from './batch.ts';
import { KAFKA_HEADER_BYTES, KAFKA_MAGIC, KafkaBatch, writeKafkaOffset } from './kafka-batch.ts';

/**
 * Kafka's messages have no ids, so each process numbers those that it receives, from a random start. With the append
 * time, a number makes an id that no other message has.
 */
let nextNumber = randomInt(MAX_FIRST_NUMBER);
/** The record count has not been checked yet. No batch that passes the check has more records than this. */
const MAX_RECORDS = 2 ** 24;

/** Returns a copy of the Kafka batch in `bytes` as a batch of ours, which still has to be checked like any other. */
export function wrapKafkaBatch(
  bytes: Buffer,
  fields: Pick<BatchFields, 'producerId' | 'sequence' | 'lowestAwaited' | 'extensions'>,
  allocate?: Allocate,
): Batch {
  const kafka = new KafkaBatch(bytes);
  const { magic = KAFKA_MAGIC } = kafka;
  if (magic !== KAFKA_MAGIC) {
    const text = `The batch has Kafka's message format ${magic}, and the broker takes only format ${KAFKA_MAGIC}.`;
    throw new MetaqError('UNSUPPORTED_VERSION', text);
  }
  if (bytes.length < KAFKA_HEADER_BYTES || kafka.length !== bytes.length)
    throw new MetaqError('MALFORMED_BATCH', "A partition's records are not exactly one batch.");
  const { codec, recordCount, header, records } = kafka;
  if (!codec) throw new MetaqError('UNSUPPORTED_VERSION', 'The batch is compressed with an unknown codec.');
  const firstNumber = nextNumber;
  nextNumber = (nextNumber + Math.min(recordCount, MAX_RECORDS)) % MAX_FIRST_NUMBER;
  const { producerId, sequence, lowestAwaited, extensions } = fields;
  return encodeBatch(
    {
      producerId,
      sequence,
      lowestAwaited,
      extensions,
      codec,
      recordCount,
      firstNumber,
      kafkaHeader: header,
      isFromKafka: true,
    },
    records,
    undefined,
    allocate,
  );
}

/** Returns the Kafka batch inside a batch of version 2, after writing the base offset into it. Nothing is copied. */
export function unwrapKafkaBatch({ kafka: { bytes }, baseOffset }: Batch): Buffer {
  writeKafkaOffset(bytes, 0, baseOffset);
  return bytes;
}
