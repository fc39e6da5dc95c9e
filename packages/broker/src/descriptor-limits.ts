import { MAX_CONNECTIONS } from '@metaq/common/protocol';

const MAX_OPEN_FILES = 2048;

/** Divides the process's file descriptors: a quarter for segments, an eighth in reserve, and the rest for clients. */
export function descriptorLimits(): { maxOpenFiles: number; maxConnections: number } {
  const limit = openFileLimit();
  const maxOpenFiles = Math.min(MAX_OPEN_FILES, Math.floor(limit / 4));
  const keptBack = Math.max(64, Math.min(limit / 8, 1024));
  return {
    maxOpenFiles,
    maxConnections: Math.max(1, Math.min(MAX_CONNECTIONS, Math.floor(limit - maxOpenFiles - keptBack))),
  };
}

function openFileLimit(): number {
  // Without this setting, the report looks up the name of every socket's peer.
  Object.assign(process.report, { excludeNetwork: true });
  const { userLimits } = process.report.getReport() as {
    userLimits?: { open_files?: { soft: number | 'unlimited' } };
  };
  const soft = userLimits?.open_files?.soft;
  return typeof soft === 'number' ? soft : Number.POSITIVE_INFINITY;
}
