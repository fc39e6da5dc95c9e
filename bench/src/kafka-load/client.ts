import { randomBytes, randomInt } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Workspace } from '../lab/workspace.ts';

export type Codec = 'none' | 'lz4';

export interface ProducePlan {
  bootstrap: string;
  topic: string;
  count: number;
  size: number;
  codec: Codec;
  batchBytes: number;
  /** The most bytes that may be sent and not yet acknowledged. */
  windowBytes: number;
  lingerMs: number;
  /** Absent: it sends as fast as it can. */
  perSecond?: number;
  /** The p99 leaves out this many of the first messages. */
  warmUpCount?: number;
}

export interface ConsumePlan {
  bootstrap: string;
  topic: string;
  count: number;
  /** The most bytes to fetch from one partition at a time. */
  fetchBytes: number;
}

/** One of Kafka's clients that is not written for Node. It has idempotence on, and waits for all replicas. */
export interface KafkaClient {
  label: string;
  /** The p99 is from send to acknowledgement. */
  produce(
    workspace: Workspace,
    plan: ProducePlan,
  ): Promise<{ count: number; perSecond: number; p99Ms: number }>;
  /** Reads a topic from its start. The time that it takes to join a group is not counted. */
  consume(
    workspace: Workspace,
    plan: ConsumePlan,
  ): Promise<{ count: number; bytes: number; perSecond: number }>;
}

const PAYLOAD_FILE_BYTES = 1024 * 1024;
const FIELDS = ['customer', 'product', 'warehouse', 'session', 'payment', 'shipment', 'invoice', 'account'];

/** Returns the path of a file with one payload on each line. They are text like JSON, which a codec can shrink. */
export function payloadFile(workspace: Workspace, size: number): string {
  return workspace.shared(`payloads-${size}`, () => {
    const lines = Array.from({ length: PAYLOAD_FILE_BYTES / size }, () => {
      let line = '';
      while (line.length < size)
        line += `"${FIELDS[randomInt(FIELDS.length)]}Id":"${randomBytes(3).toString('hex')}",`;
      return line.slice(0, size);
    });
    const file = join(workspace.folder('payloads'), 'payloads.txt');
    writeFileSync(file, lines.join('\n'));
    return file;
  });
}
