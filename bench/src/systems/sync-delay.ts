/** What slow-syncs.ts adds to each sync. It is apart because importing that file slows the importer. */
export const SYNC_DELAY_MS = 2;
