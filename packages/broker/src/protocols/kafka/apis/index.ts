import type { Handler } from '../handler.ts';

/** These are the APIs that a client may use once it has logged in. ApiVersions advertises exactly these and the login's. */
export const HANDLERS: readonly Handler[] = [
  // Data
  // Topics and the cluster
  // Groups
];
