/** Exports the types that the page shares with its routes. */
export type { DiagnosedPartition, LagCause, LagFinding } from '@metaq/admin/lag';
export type { LetterState } from '@metaq/admin/letter-counter';
export type { Staleness } from '../monitor/throttled-query.ts';
export type * from './dead-letters.ts';
export type * from './overview.ts';
export type * from './viewer.ts';
