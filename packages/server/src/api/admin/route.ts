import type { Execution } from '@metaq/admin';
import { doc, FLAG, optionsOf } from '../../http/schema.ts';

export const EXECUTE = doc('Without it, nothing changes, and the reply says what would.', FLAG);
export const EXECUTION = optionsOf<Execution>({ execute: EXECUTE });
export const EXECUTED = doc('False when the reply only says what would be done.', FLAG);
