import type { Target } from '../target.ts';
import { fuzzBatches } from './batches.ts';
import { fuzzFiles } from './files.ts';
import { fuzzKafkaBatches, fuzzKafkaRequests } from './kafka.ts';
import { fuzzReplies } from './replies.ts';
import { fuzzRequests } from './requests.ts';
import { fuzzLines, fuzzNodes, fuzzSettings } from './texts.ts';

export const TARGETS: Record<string, Target> = {
  requests: fuzzRequests,
  replies: fuzzReplies,
  batches: fuzzBatches,
  'kafka-requests': fuzzKafkaRequests,
  'kafka-batches': fuzzKafkaBatches,
  files: fuzzFiles,
  settings: fuzzSettings,
  nodes: fuzzNodes,
  lines: fuzzLines,
};
