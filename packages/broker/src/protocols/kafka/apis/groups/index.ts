import type { Handler } from '../../handler.ts';
import { deleteGroups, describeGroups, listGroups } from './administration.ts';
import { findCoordinator } from './find-coordinator.ts';
import { heartbeat, joinGroup, leaveGroup, syncGroup } from './membership.ts';
import { offsetCommit, offsetDelete, offsetFetch } from './offsets.ts';

export const GROUP_HANDLERS: readonly Handler[] = [
  findCoordinator,
  joinGroup,
  syncGroup,
  heartbeat,
  leaveGroup,
  offsetCommit,
  offsetFetch,
  offsetDelete,
  listGroups,
  describeGroups,
  deleteGroups,
];
