import type { Handler } from '../handler.ts';
import { alterConfigs, describeConfigs, incrementalAlterConfigs } from './configs.ts';
import { deleteRecords } from './delete-records.ts';
import { fetch } from './fetch.ts';
import { GROUP_HANDLERS } from './groups/index.ts';
import { initProducerId } from './init-producer-id.ts';
import { listOffsets } from './list-offsets.ts';
import { describeLogDirs, listPartitionReassignments } from './log-dirs.ts';
import { describeCluster, metadata } from './metadata.ts';
import { produce } from './produce.ts';
import { createPartitions, createTopics, deleteTopics } from './topics.ts';

/** These are the APIs that a client may use once it has logged in. ApiVersions advertises these and the login's to every client. */
export const HANDLERS: readonly Handler[] = [
  // Data
  produce,
  initProducerId,
  fetch,
  listOffsets,
  deleteRecords,
  // Topics and the cluster
  metadata,
  describeCluster,
  createTopics,
  createPartitions,
  deleteTopics,
  describeConfigs,
  alterConfigs,
  incrementalAlterConfigs,
  describeLogDirs,
  listPartitionReassignments,
  // Groups
  ...GROUP_HANDLERS,
];
