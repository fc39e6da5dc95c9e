import { consumeRows } from './consume.ts';
import { footprintRows } from './footprint.ts';
import { latencyRows } from './latency.ts';
import { pipeRow } from './pipe.ts';
import { produceRows } from './produce.ts';
import { readerRows } from './readers.ts';
import { recoveryRows } from './recovery.ts';
import type { Row } from './row.ts';
import { variantRows } from './variants.ts';

/** Every row, in the order of the table. */
export const ROWS: Row[] = [
  ...produceRows,
  ...consumeRows,
  ...latencyRows,
  ...variantRows,
  ...readerRows,
  ...recoveryRows,
  pipeRow,
  ...footprintRows,
];
