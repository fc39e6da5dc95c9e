import type { StartingPoint } from './brokers/starting-point.ts';
import type { Tags } from './group/group-config.ts';
import type { PartitionReader } from './partition/reader.ts';

/** Takes charge of a partition's reader. Returns what to call whenever the reader may have a message. */
export type Delivery = (reader: PartitionReader) => () => void;

/** One topic that a consumer reads. */
export interface Subscription {
  readonly topic: string;
  readonly tags: Tags;
  readonly start: StartingPoint;
  readonly delivery: Delivery;
}
