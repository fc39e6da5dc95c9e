import { administrationRow } from './administration.ts';
import { callerRows } from './callers.ts';
import { clientOptionRows } from './client-options.ts';
import { consumeRows } from './consume.ts';
import { deliveryRows } from './delivery.ts';
import { failoverRow } from './failover.ts';
import { footprintRows } from './footprint.ts';
import { groupOptionsRow } from './group-options.ts';
import { growthRow } from './growth.ts';
import { httpRow } from './http.ts';
import { kafkaRows } from './kafka.ts';
import { latencyRows } from './latency.ts';
import { monitoringRows } from './monitoring.ts';
import { pipeRow } from './pipe.ts';
import { produceRows } from './produce.ts';
import { readerRows } from './readers.ts';
import { recoveryRows } from './recovery.ts';
import { replicatedRows } from './replicated.ts';
import type { Row } from './row.ts';
import { stagingRows } from './staging.ts';
import { startUpRow } from './start-up.ts';
import { tlsRow } from './tls.ts';
import { variantRows } from './variants.ts';

/** Every row, in the order of the table. */
export const ROWS: Row[] = [
  ...produceRows,
  ...callerRows,
  ...consumeRows,
  ...latencyRows,
  ...kafkaRows,
  startUpRow,
  ...variantRows,
  ...clientOptionRows,
  tlsRow,
  ...deliveryRows,
  ...stagingRows,
  groupOptionsRow,
  ...readerRows,
  ...recoveryRows,
  ...replicatedRows,
  failoverRow,
  growthRow,
  pipeRow,
  httpRow,
  administrationRow,
  ...monitoringRows,
  ...footprintRows,
];
